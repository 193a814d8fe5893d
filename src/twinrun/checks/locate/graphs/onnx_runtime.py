"""ONNX Runtime as the place where a graph's nodes run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from twinrun.checks.locate.graphs.onnx_build import OnnxBuild, RunModel
from twinrun.checks.locate.graphs.onnx_graph import OnnxFile
from twinrun.runners.onnx_runtime import import_runtime, open_session, run_session


def open_onnx(path: Path, device: str | None, provider_options: Mapping[str, str]) -> OnnxBuild:
    def load(model: bytes, threaded: bool) -> RunModel:
        def configure(options: Any) -> None:
            options.graph_optimization_level = (
                import_runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
            )
            # There are many sessions, and each would keep a pool of memory and one of threads.
            options.enable_cpu_mem_arena = False
            options.intra_op_num_threads = 0 if threaded else 1

        session = open_session(model, str(path), device, provider_options, configure)
        return lambda inputs: list(run_session(session, inputs).values())

    return OnnxBuild(OnnxFile(path), str(path), load)


def write_optimised(
    path: Path, device: str | None, provider_options: Mapping[str, str], destination: Path
) -> None:
    """The graph that the runtime really runs, after its fusions."""

    def configure(options: Any) -> None:
        options.optimized_model_filepath = str(destination)
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", f"{destination.name}.data"
        )

    open_session(path, str(path), device, provider_options, configure)
