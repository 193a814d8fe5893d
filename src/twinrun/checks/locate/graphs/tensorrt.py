"""An ONNX file built by TensorRT through Polygraphy, plainly and with every tensor as an output."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.checks.locate.graphs.onnx_build import describe
from twinrun.checks.locate.graphs.onnx_graph import OnnxFile
from twinrun.checks.locate.recording import Recording
from twinrun.checks.locate.store import TensorStore
from twinrun.runners import Signature
from twinrun.runners.tensorrt import quietly
from twinrun.tensors.dtypes import Array

Shapes = dict[str, tuple[int, ...]]


class PolygraphyBuild:
    """`make_runner` takes the inputs' shapes, and whether to show every tensor."""

    def __init__(
        self, path: Path, runtime: str, make_runner: Callable[[Shapes, bool], Any]
    ) -> None:
        self._file, self._make_runner = OnnxFile(path), make_runner
        self._built_for: tuple[Shapes, bool] | None = None
        self._runner: Any = None
        self.signature = Signature(runtime, self._file.inputs)

    def run(self, inputs: Mapping[str, Array], *, marked: bool = False) -> dict[str, Array]:
        wanted = {name: array.shape for name, array in inputs.items()}, marked
        with quietly():
            if wanted != self._built_for:
                self.close()
                runner = self._make_runner(*wanted)
                runner.activate()
                self._runner, self._built_for = runner, wanted
            return {name: array.copy() for name, array in self._runner.infer(dict(inputs)).items()}

    def close(self) -> None:
        if self._runner:
            self._runner.deactivate()
        self._runner = self._built_for = None

    def record(self, inputs: Mapping[str, Array], values: TensorStore) -> Recording:
        graph, active = self._file.graph, set(inputs)
        for name, weight in graph.weights.items():
            values.add_weight(name, weight)
        for name, array in {**inputs, **self.run(inputs, marked=True)}.items():
            values.add(name, array)
        return Recording(
            [describe(self._file, s, s.reads, s.writes, None, values, active) for s in graph.steps],
            values,
            {name: name for name in inputs},
            {name: name for name in graph.outputs},
        )


def open_tensorrt_build(path: Path) -> PolygraphyBuild:
    backend = import_extra("polygraphy.backend.trt", "tensorrt", "building a TensorRT engine")
    try:
        trt = import_module("tensorrt")
    except ImportError as error:
        raise TwinrunError(
            f"building {path} needs TensorRT's Python package ({error}). Install it."
        ) from None

    def make_runner(shapes: Shapes, marked: bool) -> Any:
        # Strong typing keeps to the file's types, which are what the layers are judged by.
        network = backend.NetworkFromOnnxPath(str(path), strongly_typed=True)
        if marked:
            everything = import_module("polygraphy.constants").MARK_ALL
            network = backend.ModifyNetworkOutputs(network, outputs=everything)
        profile = backend.Profile()
        for name, shape in shapes.items():
            profile.add(name, shape, shape, shape)
        config = backend.CreateConfig(profiles=[profile])
        return backend.TrtRunner(backend.EngineFromNetwork(network, config))

    return PolygraphyBuild(path, f"TensorRT {trt.__version__}", make_runner)
