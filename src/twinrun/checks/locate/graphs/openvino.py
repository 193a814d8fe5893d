"""An OpenVINO model, compiled with every activation as an output."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.checks.locate.graphs.names import module_of, scopes_of
from twinrun.checks.locate.recording import Op, OpRole, Recording
from twinrun.checks.locate.store import TensorStore
from twinrun.runners import Signature
from twinrun.runners.openvino import (
    checked_device,
    element_dtype,
    import_openvino,
    without_call_stack,
)
from twinrun.tensors.dtypes import Array, numpy_dtype

_MOVES = """Broadcast Convert ConvertLike DepthToSpace Reshape Slice SpaceToDepth Split Squeeze
StridedSlice Tile Transpose Unsqueeze VariadicSplit"""
_ROLES = dict.fromkeys(_MOVES.split(), OpRole.MOVE) | {"ShapeOf": OpRole.SHAPE}
_WITH_BODY = ("If", "Loop", "TensorIterator")
_READABLE = ("float32", "float16", "bfloat16", "float64", "int8", "uint8", "int32", "int64", "bool")


class OpenVinoBuild:
    def __init__(self, path: Path, device: str | None, signature: Signature) -> None:
        core = import_openvino().Core()
        with without_call_stack():
            self._model = model = core.read_model(str(path))
        nodes = model.get_ordered_ops()
        self._keys = _tensor_keys(nodes)
        self._inputs = {
            declared.name: self._key(port)
            for declared, port in zip(signature.inputs, model.inputs, strict=True)
        }
        self._outputs = {
            declared.name: self._key(result.input_value(0))
            for declared, result in zip(signature.outputs, model.get_results(), strict=True)
        }
        self._constants = [node for node in nodes if node.get_type_name() == "Constant"]
        work = [
            node
            for node in nodes
            if node.get_type_name() not in ("Constant", "Parameter", "Result")
        ]
        active = set(self._inputs.values())
        for node in work:
            if node.get_type_name() != "ShapeOf" and active.intersection(
                map(self._key, node.input_values())
            ):
                active.update(map(self._key, node.outputs()))
                model.add_outputs([port for port in node.outputs() if _is_shown(node, port)])
        self._shown = [self._key(result.input_value(0)) for result in model.get_results()]
        with without_call_stack():
            compiled = core.compile_model(
                model, checked_device(core, path, (device or "cpu").upper())
            )
        self._request = compiled.create_infer_request()
        hint = "INFERENCE_PRECISION_HINT"
        known = hint in compiled.get_property("SUPPORTED_PROPERTIES")
        computes_in = (element_dtype(compiled.get_property(hint)),) if known else ()
        scopes = {scope for node in work for scope in scopes_of(node.friendly_name)}
        self._ops = [self._describe(node, computes_in, scopes, active) for node in work]

    def _key(self, port: Any) -> str:
        return self._keys[port.get_node().get_name(), port.get_index()]

    def _describe(
        self, node: Any, computes_in: tuple[str, ...], scopes: set[str], active: set[str]
    ) -> Op:
        kind, ports = node.get_type_name(), node.input_values()
        bits, inner = None, computes_in
        types = [port.element_type for port in (*ports, *node.outputs())]
        if any(each.is_integral() and each.bitwidth == 4 for each in types):
            bits = 4
        elif kind == "FakeQuantize" and self._key(ports[0]) not in active:
            bits = int(np.ceil(np.log2(node.get_attributes()["levels"])))
        elif kind == "FakeQuantize":
            inner += ("int8",)
        return Op(
            kind,
            tuple(map(self._key, ports)),
            tuple(map(self._key, node.outputs())),
            _ROLES.get(kind, OpRole.COMPUTE),
            {}
            if kind in _WITH_BODY
            else {name: str(value) for name, value in node.get_attributes().items()},
            node.friendly_name,
            module_of(node.friendly_name, scopes),
            inner_dtypes=(
                *inner,
                *(element_dtype(each) for each in types if each.is_real() and each.bitwidth == 16),
            ),
            weight_bits=bits,
        )

    def record(self, inputs: Mapping[str, Array], values: TensorStore) -> Recording:
        for node in self._constants:
            if (dtype := element_dtype(node.get_element_type())) in _READABLE:
                values.add_weight(self._key(node.output(0)), node.data.view(numpy_dtype(dtype)))
        for op in self._ops:  # Compressed weights are converted, and never become outputs.
            if op.kind == "Convert" and op.inputs[0] in values:
                values.add_weight(op.outputs[0], values[op.inputs[0]])
        for position, (name, key) in enumerate(self._inputs.items()):
            values.add(key, inputs[name])
            tensor = import_openvino().Tensor(
                self._model.input(position).element_type, inputs[name].shape
            )
            tensor.data.view(inputs[name].dtype)[...] = inputs[name]
            self._request.set_input_tensor(position, tensor)
        with without_call_stack():
            self._request.infer(share_outputs=True)
        for key, tensor in zip(self._shown, self._request.output_tensors, strict=True):
            values.add(
                key, tensor.data.view(numpy_dtype(element_dtype(tensor.element_type))).copy()
            )
        unseen = [
            f"The {op.kind} node '{op.node}' counts as one op."
            for op in self._ops
            if op.kind in _WITH_BODY
        ]
        return Recording(self._ops, values, self._inputs, self._outputs, unseen=unseen)


def _is_shown(node: Any, port: Any) -> bool:
    """The float results of real work, and the 8-bit codes that tell how it was rounded."""
    if node.get_type_name() == "Convert":
        return element_dtype(port.element_type) in ("int8", "uint8")
    return node.get_type_name() not in _ROLES and port.element_type.is_real()


def _tensor_keys(nodes: list[Any]) -> dict[tuple[str, int], str]:
    """The names that the file gave its tensors, where it gave any."""
    keys: dict[tuple[str, int], str] = {}
    used: set[str] = set()
    for node in nodes:
        for port in node.outputs() if node.get_type_name() != "Result" else ():
            fallback = f"{node.get_name()}:{port.get_index()}"
            key = keys[node.get_name(), port.get_index()] = min(port.names - used, default=fallback)
            used.add(key)
    return keys
