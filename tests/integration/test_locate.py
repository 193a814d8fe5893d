"""locate on the files of real exporters and runtimes."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime import quantization
from torch import nn

import twinrun
from tests.checks.locate.networks import (
    TOKENS,
    WIDTH,
    Network,
    transformer,
    with_attributes,
    write_samples,
)


class ContextPooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 2, 1)

    def forward(self, image):
        features = self.stem(image).tanh()
        context = nn.functional.interpolate(features, size=(1, 1), mode="bilinear")
        return self.head(features + context)


def test_a_resize_that_reads_a_corner_and_not_the_centre(tmp_path):
    torch.manual_seed(0)
    program = torch.export.export(ContextPooling().eval(), (torch.randn(1, 3, 8, 8),))
    torch.export.save(program, tmp_path / "model.pt2")
    model = torch.onnx.export(program, verbose=False).model_proto
    (resize,) = (node for node in model.graph.node if node.op_type == "Resize")
    (mode,) = (each for each in resize.attribute if each.name == "coordinate_transformation_mode")
    sides = {
        "baseline": tmp_path / "model.pt2",
        "inputs": write_samples(tmp_path / "in", 2, (1, 3, 8, 8)),
    }
    reports = []
    for mode.s in (b"half_pixel", b"pytorch_half_pixel"):
        onnx.save(model, tmp_path / "model.onnx")
        reports.append(twinrun.locate(tmp_path / "model.onnx", **sides))
    assert [report.verdict for report in reports] == ["pass", "fail"]
    found = reports[1].first_divergence
    assert (found.node, found.cause, found.file) == (resize.name, "operation", __file__)
    assert "interpolate" in next(line.text for line in found.source if line.number == found.line)


class WindowedWhenLong(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(50, 8), nn.Linear(8, 24)

    def forward(self, tokens):
        query, key, value = self.qkv(self.embed(tokens)).chunk(3, dim=-1)
        scores = query @ key.transpose(1, 2)
        if tokens.shape[1] > 16:
            place = torch.arange(tokens.shape[1])
            scores = scores.masked_fill((place[:, None] - place).abs() > 4, -1e9)
        return (scores.softmax(-1) @ value).mean(1)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_kept_one_branch(tmp_path):
    torch.manual_seed(0)
    model, path = WindowedWhenLong().eval(), tmp_path / "model.onnx"
    names = {"input_names": ["tokens"], "dynamic_axes": {"tokens": {1: "length"}}}
    torch.onnx.export(model, (torch.zeros(1, 12, dtype=torch.int64),), path, dynamo=False, **names)
    (texts := tmp_path / "texts").mkdir()
    for length in (8, 16, 24, 40):
        np.save(
            texts / f"{length}.npy", np.random.default_rng(length).integers(50, size=(1, length))
        )
    report = twinrun.locate(path, baseline=model, inputs=texts)
    (fault,) = report.locate.faults
    assert (report.verdict, fault.place.cause, fault.samples) == (
        "fail",
        "control_flow",
        ["24", "40"],
    )
    assert "masked_fill" in [op.op for op in fault.baseline_ops if op.unmatched]


@pytest.mark.parametrize("prefix", ["", "openvino:"])
def test_dynamic_int8_in_each_runtime(tmp_path, prefix):
    sides = {"baseline": transformer(tmp_path / "b.onnx"), "inputs": write_samples(tmp_path / "in")}
    verdicts = []
    for change in ({}, {"1.softmax": with_attributes(axis=1)}):
        # OpenVINO refuses this model without a rank, and crashes on it with a fixed shape.
        path = transformer(tmp_path / "c.onnx", change=change, shape=(None, None, WIDTH))
        quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
        report = twinrun.locate(f"{prefix}{path}", **sides)
        verdicts.append([fault.place.node for fault in report.locate.faults] or report.verdict)
    assert verdicts == ["pass", ["1.softmax"]]


def test_an_if_that_openvino_keeps_shut_is_named(tmp_path):
    def branch(kind):
        result = helper.make_tensor_value_info(kind, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(kind, ["x"], [kind])], kind, [], [result])

    for name, kind in [("b.onnx", "Tanh"), ("c.onnx", "Sigmoid")]:
        network = Network()
        holds = network.op("Greater", "holds", network.op("ReduceMax", "top", "x", keepdims=0), 0.0)
        network.op("If", "choice", holds, then_branch=branch(kind), else_branch=branch("Relu"))
        network.save(tmp_path / name, network.op("Neg", "y", "choice"), shape=(1, TOKENS, WIDTH))
    sides = {"baseline": tmp_path / "b.onnx", "inputs": write_samples(tmp_path / "in")}
    report = twinrun.locate(f"openvino:{tmp_path / 'c.onnx'}", **sides)
    assert report.first_divergence.node == "choice"
    assert report.locate.unseen == ["The If node 'choice' counts as one op."]
