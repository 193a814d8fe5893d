"""Running an ONNX graph one node at a time.

Every tensor is then seen in its declared type, can leave memory at once, and no model is too large
to hand to the runtime. Alike nodes share a session, since their weights come in as inputs.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any

import onnx
from onnx import helper, numpy_helper

from twinrun.checks.locate.graphs.onnx_graph import GraphStep, OnnxFile, OnnxGraph, show_setting
from twinrun.checks.locate.recording import Op, OpRole, Recording, ReplayError
from twinrun.checks.locate.rounding import SMALL
from twinrun.checks.locate.store import TensorStore
from twinrun.runners.guard import one_line
from twinrun.tensors.dtypes import Array, dtype_name

RunModel = Callable[[Mapping[str, Array]], Sequence[Array]]
_PACKED = ("int4", "uint4", "int2", "uint2", "float4_e2m1fn")
"""Several share a byte in ONNX and not in NumPy, so they go into the model."""


class OnnxBuild:
    def __init__(self, file: OnnxFile, name: str, load: Callable[[bytes, bool], RunModel]) -> None:
        """`load` takes a model, and whether it is heavy enough for threads of its own."""
        self._file, self._name, self._load = file, name, load
        self._loaded: dict[object, RunModel] = {}

    def record(self, inputs: Mapping[str, Array], values: TensorStore) -> Recording:
        steps: dict[Op, GraphStep] = {}
        recording = Recording(
            [],
            values,
            {name: name for name in inputs},
            {name: name for name in self._file.graph.outputs},
            replay=lambda op, arrays: self._run(steps[op], arrays),
            to_onnx=partial(self._to_onnx, steps, values),
        )
        for name, array in inputs.items():
            values.add(name, array)
        self._record_graph(self._file.graph, {}, None, recording, steps, set(inputs))
        return recording

    def _record_graph(
        self,
        graph: OnnxGraph,
        keys: MutableMapping[str, str],
        branch: str | None,
        recording: Recording,
        steps: dict[Op, GraphStep],
        active: set[str],
    ) -> None:
        """`keys` renames the tensors of a branch whose names another branch has used."""
        values = recording.values

        def new_key(name: str) -> str:
            while branch and (
                keys.get(name, name) in values or keys.get(name, name) in recording.outputs
            ):
                keys[name] = keys.get(name, name) + "'"
            return keys.get(name, name)

        def run(step: GraphStep, reads: Sequence[str]) -> None:
            arrays = [values[key] for key in reads]
            op = describe(
                self._file, step, reads, [*map(new_key, step.writes)], branch, values, active
            )
            for key, result in zip(op.outputs, self._run(step, arrays), strict=True):
                values.add(key, result)
            recording.ops.append(op)
            steps[op] = step

        for name, weight in graph.weights.items():
            if branch or name not in values:
                values.add_weight(new_key(name), weight)
        for step in graph.steps:
            reads = [keys.get(name, name) for name in step.reads]
            if not step.branches:
                run(step, reads)
                if step.node.op_type in ("Loop", "Scan"):
                    recording.unseen.append(f"The {step} counts as one op.")
                continue
            taken = "then_branch" if values[reads[0]].item() else "else_branch"
            inner = ChainMap({}, keys)
            self._record_graph(step.branches[taken], inner, taken, recording, steps, active)
            for result, name in zip(step.branches[taken].outputs, step.node.output, strict=True):
                node = helper.make_node("Identity", [result], [name], step.node.name)
                run(GraphStep([node], [result], [name], {}), [inner.get(result, result)])

    def _run(self, step: GraphStep, arrays: Sequence[Array]) -> Sequence[Array]:
        if step.node.op_type == "Identity":
            return arrays
        nodes, reads, writes = _plain_form(step)
        fed = dict(zip(reads, arrays, strict=True))
        # MatMulNBits picks its real kernel only for weights that are part of the model.
        built_in = reads[1:4] if step.node.op_type == "MatMulNBits" else []
        built_in += [name for name, array in fed.items() if dtype_name(array.dtype) in _PACKED]
        packed = {name: fed.pop(name) for name in built_in}
        form = step if packed or len(nodes) > 1 else nodes[0].SerializeToString()
        signature = form, *(array.dtype for array in fed.values())
        try:
            if signature not in self._loaded:
                model = self._model(
                    nodes,
                    [_declared(*each) for each in fed.items()],
                    packed,
                    [onnx.ValueInfoProto(name=name) for name in writes],
                )
                self._loaded[signature] = self._load(
                    model,
                    any(
                        word in step.node.op_type
                        for word in ("MatMul", "Gemm", "Conv", "Attention")
                    ),
                )
            return self._loaded[signature](fed)
        except Exception as error:
            raise ReplayError(
                f"{self._name}: cannot run the {step} alone ({one_line(error)}). "
                "Compare the outputs with twinrun engine."
            ) from error

    def _model(
        self,
        nodes: Sequence[Any],
        inputs: list[Any],
        weights: Mapping[str, Array],
        outputs: list[Any],
    ) -> bytes:
        tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        model = helper.make_model(
            helper.make_graph(nodes, "layer", inputs, outputs, tensors),
            opset_imports=[helper.make_opsetid(*each) for each in self._file.opsets.items()],
            ir_version=self._file.ir_version,
        )
        content: bytes = model.SerializeToString()
        return content

    def _to_onnx(
        self,
        steps: Mapping[Op, GraphStep],
        values: TensorStore,
        ops: Sequence[Op],
        inputs: Sequence[str],
        end: str,
    ) -> bytes:
        nodes: dict[bytes, Any] = {}
        for op in ops:
            step = steps[op]
            keys = dict(zip([*step.reads, *step.writes], [*op.inputs, *op.outputs], strict=True))
            for node in (_renamed(node, keys) for node in step.nodes):
                nodes[node.SerializeToString()] = node
        written = {key for op in ops for key in op.outputs}
        weights = {
            key: values[key]
            for op in ops
            for key in op.inputs
            if key not in written and key not in inputs
        }
        declared = [_declared(key, values[key], shaped=True) for key in (*inputs, end)]
        return self._model([*nodes.values()], declared[:-1], weights, declared[-1:])


def describe(
    file: OnnxFile,
    step: GraphStep,
    reads: Sequence[str],
    writes: Sequence[str],
    branch: str | None,
    values: TensorStore,
    active: set[str],
) -> Op:
    """The step as an op, with its small constant inputs among its attributes. Adds to `active`."""
    node, attributes = step.node, dict(step.attributes)
    schema = file.schema(node)
    given = [place for place, name in enumerate(node.input) if name] if len(step.nodes) == 1 else []
    for place, key in zip(given, reads, strict=False):
        if key in values and key not in active and 0 < values.size(key) <= SMALL:
            formal = (
                schema.inputs[place].name
                if schema and place < len(schema.inputs)
                else f"input {place}"
            )
            if (
                values.size(key) == 1
                or values.dtype(key).kind in "iu"
                or formal in ("scales", "roi")
            ):
                attributes[formal] = show_setting(values[key].squeeze().tolist())
    if step.role is not OpRole.SHAPE and not active.isdisjoint(reads):
        active.update(writes)
    return Op(
        node.op_type,
        tuple(reads),
        tuple(writes),
        step.role,
        attributes,
        node.name or None,
        step.module,
        step.file,
        step.line,
        branch,
        step.inner_dtypes,
        step.weight_bits,
    )


def _plain_form(step: GraphStep) -> tuple[list[Any], list[str], list[str]]:
    """The step without its names, where that is safe, so that it equals others of its kind."""
    node = step.node
    if len(step.nodes) > 1 or any(each.type == each.GRAPH for each in node.attribute):
        return step.nodes, step.reads, step.writes
    reads, writes = (
        [name and f"{side}{place}" for place, name in enumerate(names)]
        for side, names in (("in", node.input), ("out", node.output))
    )
    plain = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=reads,
        output=writes,
        attribute=node.attribute,
    )
    return [plain], [*filter(None, reads)], [*filter(None, writes)]


def _renamed(node: Any, keys: Mapping[str, str]) -> Any:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [keys.get(name, name) for name in node.input]
    copy.output[:] = [keys.get(name, name) for name in node.output]
    return copy


def _declared(name: str, array: Array, *, shaped: bool = False) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, array.shape if shaped else None)
