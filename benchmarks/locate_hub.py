"""Models from the hub as ONNX files in three precisions, with bugs planted in them."""

import random
import zlib

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from skimage import data, transform
from transformers import AutoModel, AutoTokenizer

from benchmarks.locate_pairs import optimise, sort_nodes

MODELS = {
    "encoder": "sentence-transformers/all-MiniLM-L6-v2",
    "cnn": "microsoft/resnet-50",
    "vit": "facebook/dinov2-small",
    "decoder": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
PRECISIONS = ("fp32", "fp16", "int8")
SENTENCE = "The engineer rebuilt the model on Friday, and by Monday its answers had changed."


class LastHiddenState(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.model = AutoModel.from_pretrained(
            MODELS[kind], dtype=torch.float32, attn_implementation="eager"
        ).eval()
        self.model.config.use_cache = False
        self.causal = kind == "decoder"
        if kind == "vit":  # ONNX Runtime's optimiser breaks this cubic Resize in an fp16 graph.
            embeddings = self.model.embeddings
            with torch.no_grad():
                positions = embeddings.interpolate_pos_encoding(torch.zeros(1, 65, 384), 112, 112)
            embeddings.interpolate_pos_encoding = lambda *_: positions

    def forward(self, x):
        if not self.causal:
            return self.model(x).last_hidden_state
        # The library's own way to make this mask cannot be traced.
        mask = torch.full((x.shape[1], x.shape[1]), -1e4).triu(1)[None, None]
        return self.model(x, attention_mask=mask).last_hidden_state


def picture(photo):
    pixels = transform.resize(photo, (112, 112)).transpose(2, 0, 1)[None]
    return ((pixels - 0.45) / 0.225).astype(np.float32)


def write_builds(folder, kind):
    """baseline.onnx, sample.npy, and a harmless candidate in each precision."""
    folder.mkdir(parents=True, exist_ok=True)
    if kind in ("cnn", "vit"):
        sample = picture(data.astronaut())
    else:
        tokenizer = AutoTokenizer.from_pretrained(MODELS[kind])
        sample = tokenizer(SENTENCE, return_tensors="np").input_ids
    np.save(folder / "sample.npy", sample)
    whole = folder / "whole.onnx"
    torch.onnx.export(
        LastHiddenState(kind).eval(),
        (torch.from_numpy(sample),),
        whole,
        input_names=["x"],
        output_names=["out"],
        opset_version=17,
        dynamo=False,
    )
    save(onnx.load(whole), folder / "baseline.onnx")
    save(to_fp16(onnx.load(whole)), folder / "fp16.onnx")
    to_int8(whole, folder / "int8.onnx", sample if kind == "cnn" else None)
    save(onnx.load(folder / "int8.onnx"), folder / "int8.onnx")
    optimise(whole)
    save(onnx.load(whole), folder / "fp32.onnx")
    whole.unlink()


def save(model, path):
    """With its weights apart, so that a copy with a bug is a small file."""
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")


def to_fp16(model):
    """Norms that are written out op by op stay in fp32, as in their source."""
    wide = [
        node.name
        for node in model.graph.node
        if node.op_type == "Cast" or "norm/" in node.name or "rotary" in node.name
    ]
    model = convert_float_to_float16(model, keep_io_types=True, node_block_list=wide)
    sort_nodes(model.graph)
    return without_round_trips(model)


def without_round_trips(model):
    """The converter casts to fp16 and back between two fp32 nodes, which overflows in a norm."""
    writer = {node.output[0]: node for node in model.graph.node}
    for node in model.graph.node:
        if node.op_type == "Cast" and node.attribute[0].i == onnx.TensorProto.FLOAT:
            before = writer.get(node.input[0])
            if before and before.name.endswith("_cast_to_fp16_node"):
                node.input[0] = before.input[0]
    return model


def to_int8(source, path, sample, excluded=(), per_channel=True):
    """Static for a CNN, calibrated on the sample and two other photos. Otherwise dynamic."""
    if sample is None:
        quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"])
        return
    feeds = iter({"x": each} for each in (sample, picture(data.coffee()), picture(data.chelsea())))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(
        source, path, Reader(), per_channel=per_channel, nodes_to_exclude=[*excluded]
    )


class Graph:
    """Each method plants one kind of bug in a random node that suits it, and returns the node."""

    def __init__(self, path, seed):
        self.model = onnx.load(path, load_external_data=False)
        self.folder, self.random = path.parent, random.Random(seed)
        self.weights = {each.name: each for each in self.model.graph.initializer}
        self.writer = {name: node for node in self.model.graph.node for name in node.output}
        self.active = {"x"}
        for node in self.model.graph.node:
            if node.op_type != "Shape" and self.active.intersection(node.input):
                self.active.update(node.output)

    def pick(self, suits):
        nodes = [n for n in self.model.graph.node if n.output[0] in self.active and suits(n)]
        return self.random.choice(nodes) if nodes else None

    def weight_of(self, node):
        if any(word in node.op_type for word in ("MatMul", "Conv", "Gemm")):
            name = node.input[1]
            while name in self.writer and name not in self.active and self.writer[name].input:
                name = self.writer[name].input[0]
            return self.weights.get(name)
        return None

    def change_weight(self, change):
        node = self.pick(self.weight_of)
        weight = self.weight_of(node)
        values = numpy_helper.to_array(weight, str(self.folder))
        weight.CopyFrom(numpy_helper.from_array(change(values.copy()), weight.name))
        return node

    def swapped_halves(self):
        return self.change_weight(lambda values: np.roll(values, len(values) // 2, 0))

    def lost_shard(self):
        def zero_an_eighth(values):
            values[: len(values) // 8] = 0
            return values

        return self.change_weight(zero_an_eighth)

    def softmax_axis(self):
        if node := self.pick(lambda node: node.op_type == "Softmax"):
            set_attribute(node, "axis", -2)
        return node

    def shifted_padding(self):
        def padded(node):
            return any(
                each.name == "pads" and list(each.ints) == [1] * 4 for each in node.attribute
            )

        if node := self.pick(padded):
            set_attribute(node, "pads", [0, 0, 2, 2])
        return node

    def other_activation(self):
        others = {"Erf": "Tanh", "Gelu": "Relu", "Sigmoid": "HardSigmoid", "Relu": "Elu"}
        others |= {"QuickGelu": "Relu"}
        if node := self.pick(lambda node: node.op_type in others):
            node.op_type, node.domain = others[node.op_type], ""
            del node.attribute[:]
        return node

    def flipped_sum(self):
        def joins(node):
            return node.op_type == "Add" and self.active.issuperset(node.input)

        if node := self.pick(joins):
            node.op_type = "Sub"
        return node


BUGS = (
    "swapped_halves",
    "lost_shard",
    "softmax_axis",
    "shifted_padding",
    "other_activation",
    "flipped_sum",
)


def set_attribute(node, name, value):
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def candidates(folder, seed):
    """Each candidate's name and file, and its truth if it has a bug."""
    for precision in PRECISIONS:
        path = folder / f"{precision}.onnx"
        yield precision, path, None
        for bug in BUGS:
            graph = Graph(path, seed + zlib.crc32(f"{precision} {bug}".encode()))
            if node := getattr(graph, bug)():
                planted = folder / f"planted_{seed}.onnx"
                planted.write_bytes(graph.model.SerializeToString())
                yield f"{precision} {bug}", planted, {"nodes": [node.name], "tensors": node.output}
