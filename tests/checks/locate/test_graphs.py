"""The kinds of graph that must work, and those that are refused by name."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from polygraphy import constants
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx

from tests.checks.locate.networks import WIDTH, Network, transformer, with_attributes
from twinrun import TwinrunError
from twinrun.checks.locate.graphs import tensorrt

WRONG = {"1.softmax": with_attributes(axis=1)}


def test_external_weights_and_unsorted_nodes(locate, candidate):
    transformer(candidate, change=WRONG, save_as_external_data=True, location="weights.bin")
    model = onnx.load(candidate, load_external_data=False)
    nodes = list(reversed(model.graph.node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    candidate.write_bytes(model.SerializeToString())
    assert locate(candidate).first_divergence.node == "1.softmax"


def looping(path, turns):
    def declared(name, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, None if kind == TensorProto.FLOAT else [])

    body = helper.make_graph(
        [
            helper.make_node("Add", ["total", "hidden"], ["more"]),
            helper.make_node("Identity", ["go"], ["on"]),
        ],
        "body",
        [declared("turn", TensorProto.INT64), declared("go", TensorProto.BOOL), declared("total")],
        [declared("on", TensorProto.BOOL), declared("more")],
    )
    network = Network()
    parts = network.op("SplitToSequence", "parts", "x", np.array(WIDTH // 2), axis=2)
    first = network.op("SequenceAt", "first", parts, np.array(0))
    network.op("Tanh", "hidden", first)
    network.op("Loop", "loop", np.array(turns), np.array(True), first, body=body)
    return network.save(path, network.op("Sin", "y", "loop"))


def test_a_loop_is_one_op_and_says_so(locate, tmp_path, candidate):
    report = locate(looping(candidate, 4), baseline=looping(tmp_path / "b.onnx", 3))
    assert report.first_divergence.node == "loop"
    assert report.locate.unseen == ["The Loop node 'loop' counts as one op."]


def test_a_difference_that_only_a_fusion_makes_is_sought_in_the_optimised_graph(
    locate, tmp_path, candidate
):
    """ONNX Runtime fuses 4-bit weights into a product that also rounds its inputs to 8 bits."""
    codes = np.random.default_rng(0).integers(-8, 8, (WIDTH, WIDTH))
    plain, packed = Network(), Network()
    plain.op("MatMul", "y", "x", codes / 8)
    scales = np.full((1, WIDTH), 1 / 8)
    weight = packed.op(
        "DequantizeLinear", "w", codes.astype(ml_dtypes.int4), scales, axis=0, block_size=WIDTH
    )
    packed.op("MatMul", "y", "x", weight)
    report = locate(packed.save(candidate, "y"), baseline=plain.save(tmp_path / "b.onnx", "y"))
    assert (report.locate.optimised, report.locate.outcome) == (True, "rounding")
    assert report.first_difference.op == "MatMulNBits"


def test_a_custom_op_is_refused_by_name(locate, candidate):
    transformer(
        candidate, change={"1.gelu": lambda net, _, *node: net.op("Swirl", *node, domain="ours")}
    )
    with pytest.raises(TwinrunError, match="Swirl"):
        locate(candidate)


@pytest.mark.parametrize(
    ("side", "spec", "message"),
    [
        ("candidate", "model.plan", "tensorrt:model.onnx"),
        ("candidate", "model.ort", "the .onnx file"),
        ("candidate", "http://localhost:1/v2/models/m", "is a server"),
        ("candidate", "model.bin", "what kind of build"),
        ("candidate", "missing.onnx", "not a file"),
        ("baseline", "openvino:model.onnx", "cannot be the baseline"),
    ],
)
def test_an_engine_that_shows_no_layers_is_refused(locate, baseline, side, spec, message):
    with pytest.raises(TwinrunError, match=message):
        locate(**{"candidate": baseline, side: spec})


def test_polygraphy_shows_a_candidates_tensors(locate, candidate, monkeypatch):
    """Through its ONNX Runtime runner. TensorRT itself needs a GPU."""

    def open_build(path):
        def make_runner(shapes, marked):
            model = onnx.load(path)
            model.graph.input[0].CopyFrom(
                helper.make_tensor_value_info("x", TensorProto.FLOAT, shapes["x"])
            )
            model = ModifyOutputs(model, outputs=constants.MARK_ALL) if marked else model
            return OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(model)))

        return tensorrt.PolygraphyBuild(path, "Polygraphy", make_runner)

    monkeypatch.setattr(tensorrt, "open_tensorrt_build", open_build)
    assert locate(f"tensorrt:{transformer(candidate, 'float16')}").verdict == "pass"
    report = locate(f"tensorrt:{transformer(candidate, 'float16', WRONG)}")
    assert report.first_divergence.node == "1.softmax"


def with_output(path, kind, result, **attributes):
    network = Network()
    model = onnx.load(network.save(path, network.op(kind, "y", "x", **attributes)))
    model.graph.output[0].type.CopyFrom(result)
    onnx.save(model, path)
    return path


def test_a_sequence_as_an_output_is_refused_by_name(locate, candidate):
    floats = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    with_output(candidate, "SplitToSequence", floats, axis=2)
    with pytest.raises(TwinrunError, match="the output 'y' is a sequence or a map"):
        locate(candidate, baseline=candidate)


def test_saved_strings_load_without_pickle(locate, tmp_path, candidate):
    text = helper.make_tensor_type_proto(TensorProto.STRING, None)
    with_output(candidate, "Cast", text, to=TensorProto.STRING)
    model = onnx.load(candidate)
    model.graph.node[0].input[0] = "negated"
    model.graph.node.insert(0, helper.make_node("Neg", ["x"], ["negated"]))
    onnx.save(model, tmp_path / "b.onnx")
    locate(candidate, baseline=tmp_path / "b.onnx", save=tmp_path / "saved")
    actual, expected = (
        np.load(tmp_path / f"saved/layer_1/{name}.npz")["y"].astype(float)
        for name in ("actual", "expected")
    )
    assert np.array_equal(actual, -expected)
