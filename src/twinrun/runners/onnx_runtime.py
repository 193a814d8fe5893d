"""ONNX models in ONNX Runtime."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, import_extra, suggestion
from twinrun.runners.guard import require_declared_dtypes
from twinrun.runners.onnx_values import as_array, from_array, is_narrow, run_narrow
from twinrun.runners.protocol import (
    Declared,
    Signature,
    fixed_batch,
    numpy_name,
    shape_pattern,
    weights_dtype,
)
from twinrun.tensors.dtypes import Array

_LOG_FATAL_ONLY = 4
_NVIDIA = ("cuda", "tensorrt")
_CUDA_DEFAULTS = (
    ("use_tf32", "1", "0", "rounds float32 matrix products to TF32 on recent GPUs"),
    ("cudnn_conv_algo_search", "EXHAUSTIVE", "DEFAULT", "chooses convolutions by timing them"),
)
"""An option, the value that changes results, one that does not, and what the first does."""


class OnnxRunner:
    def __init__(
        self, path: Path, device: str | None, provider_options: Mapping[str, str] | None = None
    ) -> None:
        self._session = session = open_session(path, str(path), device, provider_options)
        provider = session.get_providers()[0]
        options = session.get_provider_options().get(provider, {})
        inputs = tuple(map(_declared, session.get_inputs()))
        graph = None if path.suffix.lower() == ".ort" else load_graph(path).graph
        self.signature = Signature(
            f"ONNX Runtime {import_runtime().__version__} on {device or 'cpu'}",
            inputs,
            tuple(map(_declared, session.get_outputs())),
            min_batch=fixed_batch(inputs),
            max_batch=fixed_batch(inputs),
            precision=graph and _weight_dtype(graph),
            warnings=tuple(_cuda_warnings(options, provider_options or {})),
            options=options,
            widened=_short(provider) == "cpu" and _computes_in_float16(graph, inputs),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        require_declared_dtypes(self.signature, inputs)
        return run_session(self._session, inputs)

    def close(self) -> None:
        del self._session


def import_runtime() -> Any:
    # Its builds send usage data unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return _import("onnxruntime")


def _import(module: str) -> Any:
    # The two builds share one folder, so the extra for the CPU would break that for the GPU.
    extra = "onnx-gpu" if "onnxruntime-gpu" in _builds() else "onnx"
    return import_extra(module, extra, "running an ONNX model")


@cache
def _builds() -> list[str]:
    """The installed distributions of ONNX Runtime."""
    from importlib.metadata import distributions

    return [name for name in ("onnxruntime", "onnxruntime-gpu") if any(distributions(name=name))]


def load_graph(path: Path) -> Any:
    """The model, without weights that lie in other files."""
    return _import("onnx").load(str(path), load_external_data=False)


def open_session(
    model: Path | bytes,
    name: str,
    device: str | None,
    provider_options: Mapping[str, str] | None = None,
    configure: Callable[[Any], None] = lambda options: None,
) -> Any:
    """A session on that device and no other. `configure` may change its SessionOptions."""
    runtime, device = import_runtime(), device or "cpu"
    kind, _, number = device.lower().partition(":")
    if number and not number.isdecimal():
        raise TwinrunError(f"{name}: '{number}' is no device number. Write it as @{kind}:0.")
    known = {_short(provider): provider for provider in runtime.get_all_providers()}
    if (provider := known.get(_short(kind))) is None:
        raise TwinrunError(
            f"{name}: ONNX Runtime has no device '{kind}'. {suggestion(kind, known)}"
        )
    if provider not in (available := runtime.get_available_providers()):
        raise TwinrunError(
            f"{name} cannot run on {device}: this build of ONNX Runtime offers only "
            f"{', '.join(map(_short, available))}. {_install_advice(provider)}"
        )
    if _short(provider) in _NVIDIA and hasattr(runtime, "preload_dlls"):
        runtime.preload_dlls()  # Without it, CUDA and cuDNN from pip are not found.
    options = runtime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY  # Its errors reach us as exceptions.
    # While one engine works, the other's idle threads would spin on the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    configure(options)
    settings = {**({"device_id": number} if number else {}), **(provider_options or {})}
    if _short(provider) == "cpu":  # It takes no options: they are for an engine on another device.
        settings = {}
    session = runtime.InferenceSession(model, options, [(provider, settings)], enable_fallback=0)
    if provider not in session.get_providers():
        raise TwinrunError(
            f"{name} was to run on {device}, but ONNX Runtime fell back to the CPU. "
            f"Check the driver and the libraries that {provider} loads."
        )
    session.disable_fallback()
    return session


def _install_advice(provider: str) -> str:
    if _short(provider) not in _NVIDIA:
        return f"Install one that has {provider}."
    return (
        "The builds for the CPU and the GPU overwrite each other. From twinrun's source folder, "
        "run: pip uninstall onnxruntime onnxruntime-gpu && pip install '.[onnx-gpu]'"
    )


def _cuda_warnings(options: Mapping[str, str], given: Mapping[str, str]) -> Iterator[str]:
    for key, default, other, effect in _CUDA_DEFAULTS:
        if options.get(key) == default and key not in given:
            yield f"ONNX Runtime {effect}. To turn that off, add --provider-option {key}={other}."


def run_session(session: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    types = {port.name: port.type for port in session.get_inputs()}
    outputs = session.get_outputs()
    if any(map(is_narrow, [*types.values(), *(port.type for port in outputs)])):
        values = run_narrow(import_runtime(), session, inputs)
    else:
        feed = {name: from_array(array, types.get(name, "")) for name, array in inputs.items()}
        values = session.run(None, feed)
    return {port.name: as_array(value) for port, value in zip(outputs, values, strict=True)}


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _declared(argument: Any) -> Declared:
    if not argument.type.startswith("tensor("):
        return Declared(argument.name)
    dtype = numpy_name(argument.type.removeprefix("tensor(").removesuffix(")"))
    # A scalar and an unknown rank both come as an empty list.
    return Declared(argument.name, dtype, shape_pattern(argument.shape) or None)


def _weight_dtype(graph: Any) -> str | None:
    as_numpy = _import("onnx").helper.tensor_dtype_to_np_dtype
    constants = [each.t for node in graph.node for each in node.attribute if each.t.data_type]
    return weights_dtype(
        (as_numpy(tensor.data_type).name, math.prod(tensor.dims))
        for tensor in (*graph.initializer, *constants)
    )


def _computes_in_float16(graph: Any, inputs: Sequence[Declared]) -> bool:
    """Whether any node but a cast takes a float16 input, weight or result of a cast."""
    halves = {declared.name for declared in inputs if declared.dtype == "float16"}
    if graph is None:
        return bool(halves)
    half = _import("onnx").TensorProto.FLOAT16
    halves |= {tensor.name for tensor in graph.initializer if tensor.data_type == half}
    for node in graph.node:
        if node.op_type != "Cast" and not halves.isdisjoint(node.input):
            return True
        if any(half in (a.t.data_type, a.i if a.name == "to" else None) for a in node.attribute):
            halves.update(node.output)
    return False
