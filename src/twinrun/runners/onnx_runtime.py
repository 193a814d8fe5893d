"""ONNX models in ONNX Runtime."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, import_extra, suggestion
from twinrun.runners.guard import require_declared_dtypes
from twinrun.runners.protocol import Declared, Signature, fixed_batch, shape_pattern, weights_dtype
from twinrun.tensors.dtypes import Array

_DTYPES = {"float": "float32", "double": "float64"}
_LOG_FATAL_ONLY = 4


class OnnxRunner:
    def __init__(self, path: Path, device: str | None) -> None:
        self._session = open_session(path, str(path), device)
        inputs = tuple(map(_declared, self._session.get_inputs()))
        self.signature = Signature(
            f"ONNX Runtime {import_runtime().__version__} on {device or 'cpu'}",
            inputs,
            tuple(map(_declared, self._session.get_outputs())),
            min_batch=fixed_batch(inputs),
            max_batch=fixed_batch(inputs),
            precision=_weight_dtype(path),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        require_declared_dtypes(self.signature, inputs)
        return run_session(self._session, inputs)

    def close(self) -> None:
        del self._session


def import_runtime() -> Any:
    # Its builds send usage data unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return import_extra("onnxruntime", "onnx", "running an ONNX model")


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
            f"{', '.join(map(_short, available))}. Install one that has {provider}."
        )
    options = runtime.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY  # Its errors reach us as exceptions.
    # While one engine works, the other's idle threads would spin on the same cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    configure(options)
    settings = {**({"device_id": number} if number else {}), **(provider_options or {})}
    session = runtime.InferenceSession(model, options, [(provider, settings)], enable_fallback=0)
    if provider not in session.get_providers():
        raise TwinrunError(
            f"{name} was to run on {device}, but ONNX Runtime fell back to the CPU. "
            f"Check the driver and the libraries that {provider} loads."
        )
    session.disable_fallback()
    return session


def run_session(session: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _declared(argument: Any) -> Declared:
    dtype = argument.type.removeprefix("tensor(").removesuffix(")")
    # A scalar and an unknown rank both come as an empty list.
    return Declared(argument.name, _DTYPES.get(dtype, dtype), shape_pattern(argument.shape) or None)


def _weight_dtype(path: Path) -> str | None:
    if path.suffix == ".ort":
        return None
    onnx = import_extra("onnx", "onnx", "running an ONNX model")
    graph = onnx.load(str(path), load_external_data=False).graph
    constants = [
        attribute.t for node in graph.node for attribute in node.attribute if attribute.t.data_type
    ]
    return weights_dtype(
        (onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name, math.prod(tensor.dims))
        for tensor in (*graph.initializer, *constants)
    )
