"""An ONNX file as steps that can run one at a time, with its weights held apart."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, inliner, numpy_helper

from twinrun.checks.locate.graphs.names import module_of, scopes_of
from twinrun.checks.locate.recording import OpRole
from twinrun.runners import Declared
from twinrun.tensors.dtypes import Array

_MOVES = """Cast CastLike DepthToSpace Expand Flatten Identity Reshape Slice SpaceToDepth Split
Squeeze Tile Transpose Unsqueeze SequenceAt ReorderInput ReorderOutput MemcpyFromHost MemcpyToHost
"""
_ROLES = dict.fromkeys(_MOVES.split(), OpRole.MOVE) | {"Shape": OpRole.SHAPE, "Size": OpRole.SHAPE}
_SEQUENCE_MAKERS = re.compile(
    r"SplitToSequence|Sequence(Construct|Empty|Insert|Erase|Map)|Optional$"
)
_QUANTISE_INSIDE = re.compile(r"DynamicQuantize(?!Linear)")
_RESULT_SCALE = {"QGemm": 7, "QLinearConcat": 0} | {
    f"QLinear{kind}": place
    for place, kinds in [
        (6, "Conv MatMul Add Mul"),
        (3, "AveragePool GlobalAveragePool LeakyRelu Sigmoid Softmax"),
    ]
    for kind in kinds.split()
}
"""Where the scale of an integer op's result lies among its inputs. The zero point follows it."""


@dataclass(eq=False)
class GraphStep:
    """One node. A sequence is no tensor, so the nodes that make one join each that reads it."""

    nodes: list[Any]
    reads: list[str]
    """With the tensors that its subgraphs take from outside."""
    writes: list[str]
    attributes: dict[str, str]
    module: str | None = None
    file: str | None = None
    line: int | None = None
    branches: dict[str, "OnnxGraph"] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.node.op_type} node '{self.node.name or self.writes[0]}'"

    @property
    def node(self) -> Any:
        return self.nodes[-1]

    @property
    def role(self) -> OpRole:
        return _ROLES.get(self.node.op_type, OpRole.COMPUTE)

    @property
    def inner_dtypes(self) -> tuple[str, ...]:
        narrow = self.node.op_type == "MatMulNBits" and self.attributes.get("accuracy_level") == "4"
        return ("uint8",) if narrow or _QUANTISE_INSIDE.match(self.node.op_type) else ()

    @property
    def weight_bits(self) -> int | None:
        packed = self.node.op_type in ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")
        return int(self.attributes.get("bits", 4)) if packed else None


@dataclass(eq=False)
class OnnxGraph:
    steps: list[GraphStep]
    weights: dict[str, Array]
    outputs: list[str]


class OnnxFile:
    def __init__(self, path: Path) -> None:
        model = onnx.load(str(path), load_external_data=False)
        if model.functions:
            model = inliner.inline_local_functions(model)
        self._folder = str(path.parent)
        self.ir_version = max(model.ir_version, 4)
        self.opsets = {each.domain: each.version for each in model.opset_import}
        self.graph = self._read(model.graph)
        self.inputs = tuple(
            Declared(
                each.name, helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type).name
            )
            for each in model.graph.input
            if each.name not in self.graph.weights
        )

    def _read(self, graph: Any) -> OnnxGraph:
        weights = {each.name: self._array(each) for each in graph.initializer}
        scopes = {scope for node in graph.node for scope in scopes_of(node.name)}
        steps = []
        sequences: dict[str, list[Any]] = {}
        for original in _with_float_results(_in_order(graph.node)):
            if original.op_type == "Constant" and original.attribute[0].name == "value":
                weights[original.output[0]] = self._array(original.attribute[0].t)
                continue
            branches = {}
            if original.op_type == "If":
                branches = {each.name: self._read(each.g) for each in original.attribute}
                node = helper.make_node("If", original.input, original.output, original.name)
            else:
                node = self._own_copy(original)
            joined = [each for name in _reads(node) for each in sequences.get(name, ())]
            nodes = [*{id(each): each for each in joined}.values(), node]
            if _SEQUENCE_MAKERS.match(node.op_type):
                sequences[node.output[0]] = nodes
                continue
            reads = [name for each in nodes for name in _reads(each) if name not in sequences]
            writes = [name for name in node.output if name]
            step = GraphStep(nodes, reads, writes, self._attributes(node), branches=branches)
            step.module, step.file, step.line = _origin(node, scopes)
            steps.append(step)
        return OnnxGraph(steps, weights, [each.name for each in graph.output])

    def _array(self, tensor: Any) -> Array:
        array: Array = numpy_helper.to_array(tensor, self._folder)
        return array

    def _own_copy(self, node: Any) -> Any:
        """A node that is part of the model would keep all of it in memory."""
        holder = onnx.ModelProto(graph=onnx.GraphProto(node=[node]))
        onnx.load_external_data_for_model(holder, self._folder)
        return holder.graph.node[0]

    def _attributes(self, node: Any) -> dict[str, str]:
        schema = self.schema(node)
        defaults = [each.default_value for each in schema.attributes.values()] if schema else []
        values = {
            each.name: helper.get_attribute_value(each)
            for each in (*defaults, *node.attribute)
            if each.name and each.type in _PLAIN_ATTRIBUTES
        }
        return {name: show_setting(value) for name, value in values.items()}

    def schema(self, node: Any) -> Any:
        return _schema(node.op_type, node.domain, self.opsets.get(node.domain, 1))


_PLAIN_ATTRIBUTES = {
    getattr(onnx.AttributeProto, kind)
    for kind in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
}


@cache
def _schema(kind: str, domain: str, version: int) -> Any:
    try:
        return onnx.defs.get_schema(kind, version, domain)
    except onnx.defs.SchemaError:
        return None


def show_setting(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(show_setting, value)) + "]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _reads(node: Any) -> list[str]:
    names = [name for name in node.input if name]
    for graph in (each.g for each in node.attribute if each.type == each.GRAPH):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        names += [
            name for name in (*used, *(each.name for each in graph.output)) if name not in own
        ]
    return names


def _in_order(nodes: Sequence[Any]) -> Iterator[Any]:
    """The file's order, except that a node follows what it reads. Converters forget to sort."""
    writer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {writer[name] for name in _reads(node) if name in writer}
        for index, node in enumerate(nodes)
    }
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        sorter.done(index := heappop(ready))
        yield nodes[index]


def _with_float_results(nodes: Iterable[Any]) -> Iterator[Any]:
    """Only floats pair, so an integer op's result goes to float and back, which is exact."""
    for node in nodes:
        place = _RESULT_SCALE.get(node.op_type, len(node.input))
        if not any(coding := node.input[place : place + 2]):
            yield node
            continue
        codes, real = f"{node.output[0]} codes", f"{node.output[0]} as float"
        copy = helper.make_node(node.op_type, node.input, [codes], node.name, domain=node.domain)
        copy.attribute.extend(node.attribute)
        yield copy
        yield helper.make_node("DequantizeLinear", [codes, *coding], [real], node.name)
        yield helper.make_node("QuantizeLinear", [real, *coding], node.output, node.name)


def _origin(node: Any, known_scopes: set[str]) -> tuple[str | None, str | None, int | None]:
    """The module, file and line that torch's exporters leave in a node's metadata or its name."""
    notes = {each.key: each.value for each in node.metadata_props}
    if listed := notes.get("pkg.torch.onnx.name_scopes"):
        modules = re.findall(r"'([^']*)'", listed)[:-1]
        frames = re.findall(r'File "(.+)", line (\d+)', notes.get("pkg.torch.onnx.stack_trace", ""))
        own = [frame for frame in frames if not re.search(r"[/\\]torch[/\\]", frame[0])]
        file, line = (own or frames or [(None, 0)])[-1]
        return (modules[-1] if modules else None) or None, file, int(line) or None
    name = node.name if scopes_of(node.name) else node.output[0]
    return module_of(name, known_scopes), None, None
