"""ONNX and IR models in OpenVINO."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.runners.guard import RefusalText, require_declared_dtypes
from twinrun.runners.protocol import Declared, Signature
from twinrun.tensors.dtypes import Array, numpy_dtype

_DTYPES = {"boolean": "bool", "bf16": "bfloat16"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}
_CHOOSING_DEVICES = ("AUTO", "HETERO", "MULTI")


class OpenVinoRunner:
    def __init__(self, path: Path, device: str | None) -> None:
        self._openvino = import_openvino()
        core = self._openvino.Core()
        device = checked_device(core, path, (device or "cpu").upper())
        with without_call_stack():
            model = core.read_model(str(path))
            compiled = core.compile_model(model, device)
        self._request = compiled.create_infer_request()
        precision = _precision(model, compiled)
        smallest, largest = _batch_range(model)
        self.signature = Signature(
            f"OpenVINO {self._openvino.__version__.partition('-')[0]} on {device.lower()}",
            _declare(model.inputs, "input"),
            _declare(model.outputs, "output"),
            min_batch=smallest,
            max_batch=largest,
            precision=precision,
            widened=precision == "float32" and _computes_in_float16(model),
            warnings=(
                (f"OpenVINO computes in {precision} on this device, whatever the model stores.",)
                if precision in ("float16", "bfloat16")
                else ()
            ),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        require_declared_dtypes(self.signature, inputs)
        for position, declared in enumerate(self.signature.inputs):
            array = inputs[declared.name]
            kind = self._request.model_inputs[position].element_type
            tensor = self._openvino.Tensor(kind, array.shape)
            _bytes(tensor.data)[:] = _bytes(array)
            self._request.set_input_tensor(position, tensor)
        with without_call_stack():
            self._request.infer(share_outputs=True)
        # OpenVINO labels bfloat16 data as float16, so the dtype comes from the tensor.
        tensors = zip(self.signature.outputs, self._request.output_tensors, strict=True)
        return {
            declared.name: tensor.data.view(numpy_dtype(element_dtype(tensor.element_type)))
            for declared, tensor in tensors
        }

    def close(self) -> None:
        del self._request


def import_openvino() -> Any:
    """Import OpenVINO without the package that reports each import to a web service.

    It falls back on a silent stub of its own when that package cannot be imported.
    """
    hidden = "openvino_telemetry" not in sys.modules
    if hidden:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "openvino", "running a model in OpenVINO")
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]


@contextmanager
def without_call_stack() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RefusalText(re.sub(r"(?m)^Exception from .*$", "", str(error))) from error


def checked_device(core: Any, path: Path, device: str) -> str:
    if device.startswith(_CHOOSING_DEVICES):
        raise TwinrunError(
            f"{path}: {device} may move the model to the CPU and back during a check. "
            "Name one device, such as @gpu."
        )
    # Listing the devices starts every plugin, which is slow.
    if device != "CPU" and not any(
        device in (known, known.partition(".")[0]) for known in core.available_devices
    ):
        raise TwinrunError(
            f"{path} cannot run on {device.lower()}: OpenVINO finds only "
            f"{', '.join(core.available_devices).lower()}. Check the device's driver."
        )
    return device


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def element_dtype(element_type: Any) -> str:
    name: str = element_type.get_type_name()
    return _DTYPES.get(name, name)


def _declare(ports: list[Any], side: str) -> tuple[Declared, ...]:
    return tuple(
        Declared(
            _port_name(port) or f"{side}_{position}",
            element_dtype(port.element_type),
            None
            if port.partial_shape.rank.is_dynamic
            else tuple(
                size.get_length() if size.is_static else None for size in port.partial_shape
            ),
        )
        for position, port in enumerate(ports)
    )


def _port_name(port: Any) -> str | None:
    """A port keeps the names of the tensors merged into it. Prefer the one that the file gave."""
    given: str = port.node.friendly_name.partition("/sink_port")[0]
    return given if given in port.names else min(port.names, default=None)


def _batch_range(model: Any) -> tuple[int | None, int | None]:
    shapes = [port.partial_shape for port in model.inputs]
    ranges = {
        (shape[0].min_length, shape[0].max_length) if shape.rank.is_static and len(shape) else None
        for shape in shapes
    }
    if len(ranges) != 1 or (limits := ranges.pop()) is None:
        return None, None
    return (limits[0] if limits[0] > 0 else None, limits[1] if limits[1] > 0 else None)


def _computes_in_float16(model: Any) -> bool:
    """Weights that are only stored in float16 are converted before anything uses them."""
    return any(
        element_dtype(port.element_type) == "float16"
        for operation in model.get_ops()
        if operation.get_type_name() not in ("Parameter", "Constant", "Convert", "Result")
        for port in operation.outputs()
    )


def _precision(model: Any, compiled: Any) -> str | None:
    if any(operation.get_type_name() == "FakeQuantize" for operation in model.get_ops()):
        return "int8"
    if "INFERENCE_PRECISION_HINT" not in compiled.get_property("SUPPORTED_PROPERTIES"):
        return None
    return _DTYPES.get(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())
