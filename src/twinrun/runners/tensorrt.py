"""TensorRT engines, through Polygraphy's runner."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.report.engine import Profile
from twinrun.runners.guard import RefusalText, import_own, require_declared_dtypes
from twinrun.runners.protocol import (
    Declared,
    Signature,
    fixed_batch,
    numpy_name,
    shape_pattern,
    show_shape,
)
from twinrun.runners.user_code import flat_arrays, to_torch
from twinrun.tensors.dtypes import Array


class PolygraphyRunner:
    """Any runner of Polygraphy's. `profile_of` gives the shape range of an input, by name."""

    def __init__(
        self,
        runner: Any,
        runtime: str,
        output_metadata: Callable[[], Mapping[str, Any]],
        profile_of: Callable[[str], Profile | None],
    ) -> None:
        self._runner = runner
        with quietly():
            runner.activate()
            declared = _declare(runner.get_input_metadata(use_numpy_dtypes=False))
            outputs = _declare(output_metadata())
        inputs = tuple(replace(tensor, profile=profile_of(tensor.name)) for tensor in declared)
        self._torch = _torch_if_needed([*inputs, *outputs])
        profiles = [
            tensor.profile
            for tensor in inputs
            if tensor.profile and tensor.shape and tensor.shape[0] is None
        ]
        self.signature = Signature(
            runtime,
            inputs,
            outputs,
            min_batch=max((profile.min[0] for profile in profiles), default=fixed_batch(inputs)),
            max_batch=min((profile.max[0] for profile in profiles), default=fixed_batch(inputs)),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        require_declared_dtypes(self.signature, inputs)
        for declared in self.signature.inputs:
            if (profile := declared.profile) and not profile.holds(inputs[declared.name].shape):
                raise RefusalText(
                    f"its profile takes '{declared.name}' from {show_shape(profile.min)} to "
                    f"{show_shape(profile.max)}. Stay in that range, or build it with a wider one."
                )
        feed: dict[str, Any] = dict(inputs)
        if self._torch:  # Given torch tensors, Polygraphy answers with them.
            feed = {name: to_torch(self._torch, array, "cpu") for name, array in inputs.items()}
        with quietly():
            return flat_arrays(self._runner.infer(feed))

    def close(self) -> None:
        self._runner.deactivate()


def _torch_if_needed(ports: list[Declared]) -> Any:
    """Polygraphy passes bfloat16 in torch tensors only, and fp8 in no kind of array."""
    for port in ports:
        if (port.dtype or "").startswith(("float8", "float4", "int4")):
            raise TwinrunError(
                f"the engine takes or gives '{port.name}' as {port.dtype}, which Polygraphy cannot "
                "pass. Build it with wider inputs and outputs, or call it from a python: engine."
            )
    if all(port.dtype != "bfloat16" for port in ports):
        return None
    return import_own("torch", "PyTorch", "an engine with bfloat16 inputs or outputs")


def open_tensorrt(path: Path, device: str | None) -> PolygraphyRunner:
    if device is not None:
        raise TwinrunError(f"{path} takes no @{device}. Choose its GPU with CUDA_VISIBLE_DEVICES.")
    backend = import_extra("polygraphy.backend.trt", "tensorrt", "running a TensorRT engine")
    trt = import_own("tensorrt", "TensorRT's Python package", path)
    engine = _deserialize(trt, backend.get_trt_logger(), path)
    runner = backend.TrtRunner(engine)
    metadata = import_module("polygraphy.backend.trt.util").get_metadata_from_engine
    return PolygraphyRunner(
        runner,
        f"TensorRT {trt.__version__}",
        lambda: metadata(engine, runner.context, trt.TensorIOMode.OUTPUT),
        lambda name: Profile(*map(tuple, engine.get_tensor_profile_shape(name, 0))),
    )


def _deserialize(trt: Any, logger: Any, path: Path) -> Any:
    # Not Polygraphy's loader, which allows an engine to run host code that it carries.
    trt.init_libnvinfer_plugins(logger, "")
    engine = trt.Runtime(logger).deserialize_cuda_engine(without_metadata(path.read_bytes()))
    if engine is None:
        raise TwinrunError(
            f"TensorRT {trt.__version__} cannot load {path}. "
            "Use the TensorRT version and the kind of GPU that built it."
        )
    for name in engine:
        if (layout := engine.get_tensor_format(name)) != trt.TensorFormat.LINEAR:
            raise TwinrunError(
                f"{path} holds '{name}' in the format {layout.name}. "
                "Build it with linear inputs and outputs."
            )
    return engine


def without_metadata(content: bytes) -> bytes:
    """Ultralytics writes a length of four bytes, and that much JSON, before the engine."""
    end = 4 + int.from_bytes(content[:4], "little")
    is_json = content[4:5] == b"{" and content[end - 1 : end] == b"}"
    return content[end:] if is_json else content


def _declare(metadata: Mapping[str, Any]) -> tuple[Declared, ...]:
    return tuple(
        Declared(name, numpy_name(tensor.dtype.name), shape_pattern(tensor.shape))
        for name, tensor in metadata.items()
    )


@contextmanager
def quietly() -> Iterator[None]:
    """Polygraphy logs to standard output, which belongs to the report. Use Python's logging."""
    logger = import_module("polygraphy.logger").G_LOGGER
    before = logger.use_python_logging_system
    logger.use_python_logging_system = True
    try:
        yield
    finally:
        logger.use_python_logging_system = before
