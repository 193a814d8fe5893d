"""Each cause, planted in one layer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.checks.locate.networks import (
    WIDTH,
    Network,
    left_out,
    rename,
    transformer,
    with_attributes,
    with_weight,
    write_samples,
)
from twinrun.report.locate import AttributeChange


def blamed(report):
    assert report.verdict == "fail"
    return [(fault.place.node, fault.place.cause) for fault in report.locate.faults]


def test_another_attribute_is_shown_for_both_sides(locate, candidate):
    report = locate(transformer(candidate, change={"1.norm": with_attributes(epsilon=1e-3)}))
    assert blamed(report) == [("1.norm", "operation")]
    assert report.locate.faults[0].attributes == [AttributeChange("epsilon", "1e-05", "0.001")]
    assert report.first_divergence == report.first_difference
    assert [layer.name for layer in report.layers if layer.status == "blamed"] == ["1.norm"]


def test_a_transposed_weight(locate, candidate):
    report = locate(transformer(candidate, "float16", {"1.v": with_weight(np.transpose)}))
    assert blamed(report) == [("1.v", "weights")]
    assert report.locate.faults[0].weights[0].transposed


def test_a_missing_bias(locate, candidate):
    report = locate(transformer(candidate, "float16", {"2.up.bias": left_out}))
    assert blamed(report) == [("2.gelu", "weights")]
    assert report.locate.faults[0].weights[0].baseline == "2.up.bias.1"
    assert [op.node for op in report.locate.faults[0].baseline_ops if op.unmatched] == ["2.up.bias"]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_two_faults_are_both_listed_though_names_tell_nothing(locate, candidate, dtype):
    change = {"0.k": with_weight(np.transpose), "2.scale": with_weight(lambda scale: 0.2)}
    names = rename(transformer(candidate, dtype, change))
    assert blamed(locate(candidate)) == [(names["0.k"], "weights"), (names["2.scale"], "operation")]


def quantised(step_factor=1, weight_change=lambda weight: weight):
    def change(network, kind, name, x, weight):
        def rounded(part, value, step):
            codes = network.op("QuantizeLinear", f"{name}.{part}q", value, step, np.int8(0))
            return network.op("DequantizeLinear", f"{name}.{part}", codes, step, np.int8(0))

        step = np.abs(weight).max() / 127
        codes = np.round(weight_change(weight) / step).astype(np.int8)
        weight = network.op("DequantizeLinear", f"{name}.w", codes, step, np.int8(0))
        return network.op(kind, name, rounded("x", x, step_factor * 8 / 127), weight)

    return change


INT8 = {f"{block}.{part}": quantised() for block in range(3) for part in ("up", "down")}


def test_int8_noise_does_not_hide_a_small_fault_in_float32(locate, candidate):
    harmless = locate(transformer(candidate, change=INT8))
    assert harmless.verdict == "pass"
    assert max(harmless.layers, key=lambda layer: layer.own_error).precision == "int8"
    report = locate(
        transformer(candidate, change=INT8 | {"1.gelu": with_attributes(approximate="tanh")})
    )
    assert blamed(report) == [("1.gelu", "operation")]
    assert report.locate.faults[0].layer.own_error < harmless.locate.output_error / 10


def test_clipped_int8_weights(locate, candidate):
    clipped = quantised(weight_change=lambda weight: weight.clip(-0.1, 0.1))
    assert blamed(locate(transformer(candidate, change=INT8 | {"1.up": clipped}))) == [
        ("1.up", "weights")
    ]


def test_a_calibrated_range_that_is_too_small_is_an_overflow(locate, candidate):
    report = locate(transformer(candidate, change=INT8 | {"1.up": quantised(0.1)}))
    assert blamed(report) == [("1.up.xq", "overflow")]
    assert report.locate.faults[0].overflow.limit == pytest.approx(0.8)


def rms_norm(path, dtype):
    network = Network(dtype)
    x = network.cast("enter", network.op("Mul", "grow", "x", np.float32(200)), dtype)
    power = network.op("ReduceMean", "mean", network.op("Pow", "square", x, 2.0), np.array([-1]))
    y = network.op("Div", "normalise", x, network.op("Sqrt", "root", power))
    return network.save(path, network.cast("y", y, "float32"))


def test_an_overflow_is_blamed_even_where_the_runtime_hides_it(locate, tmp_path, candidate):
    report = locate(
        rms_norm(candidate, "float16"), baseline=rms_norm(tmp_path / "b.onnx", "float32")
    )
    assert blamed(report) == [("square", "overflow")]
    assert report.locate.faults[0].overflow.needed > report.locate.faults[0].overflow.limit == 65504
    assert report.locate.output_error < 0.01 < report.locate.recording_changed["candidate"]


def test_one_layer_in_a_lower_precision(locate, candidate):
    def through_half(network, kind, name, x):
        narrow = network.cast("stray", x, "float16")
        return network.op(kind, name, network.cast("back", narrow, "float32"))

    report = locate(transformer(candidate, change={"1.gelu": through_half}))
    assert blamed(report) == [("stray", "precision")]


def test_a_weight_that_was_rounded_on_the_way(locate, candidate):
    rounded = with_weight(lambda weight: weight.astype(np.float32).astype(np.float16).astype(float))
    report = locate(transformer(candidate, change={"1.up": rounded}))
    assert blamed(report) == [("1.up", "precision")]
    assert report.locate.faults[0].rounded_to == "float16"


def branching(path, threshold):
    """Samples whose first value passes the threshold take another branch."""

    def branch(kind):
        node = helper.make_node(kind, ["hidden"], ["result"], kind.lower())
        result = helper.make_tensor_value_info("result", TensorProto.FLOAT, None)
        return helper.make_graph([node], kind, [], [result])

    network = Network()
    network.op("MatMul", "hidden", "x", np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))
    large = network.op(
        "Greater", "large", network.op("ReduceMax", "top", "x", keepdims=0), threshold
    )
    network.op("If", "choice", large, then_branch=branch("Tanh"), else_branch=branch("Softsign"))
    return network.save(path, network.op("Neg", "y", "choice"))


def test_another_branch_of_an_if(locate, tmp_path, candidate):
    inputs = write_samples(tmp_path / "three", 3)
    np.save(inputs / "1.npy", 100 * np.load(inputs / "1.npy"))
    sides = {"baseline": branching(tmp_path / "b.onnx", 50.0), "inputs": inputs}
    assert locate(branching(candidate, 60.0), **sides).verdict == "pass"
    report = locate(branching(candidate, 1000.0), **sides)
    assert blamed(report) == [("softsign", "control_flow")]
    assert (report.locate.faults[0].samples, report.locate.clean_samples) == (["1"], ["0", "2"])


def test_an_output_of_another_size(locate, candidate):
    model = onnx.load(transformer(candidate))
    model.graph.node[-1].CopyFrom(helper.make_node("Concat", ["2.out"] * 2, ["y"], "twice", axis=1))
    onnx.save(model, candidate)
    assert blamed(locate(candidate)) == [("twice", "operation")]


def test_large_negative_data_is_no_mask(locate, tmp_path, candidate):
    for path, floor in [(tmp_path / "b.onnx", -9e3), (candidate, -6e3)]:
        network = Network()
        network.save(path, network.op("Max", "y", network.op("Mul", "wide", "x", 1e4), floor))
    assert blamed(locate(candidate, baseline=tmp_path / "b.onnx")) == [("y", "operation")]


def test_a_neighbouring_index_is_no_rounding(locate, tmp_path, candidate):
    for path, dtype, first in [(tmp_path / "b.onnx", "float32", 0), (candidate, "float16", 1)]:
        network = Network(dtype)
        scores = network.op("Mul", "scores", network.cast("enter", "x", dtype), 0.3)
        network.op("Add", "y", network.op("ArgMax", "best", scores, axis=2), 30_000 + first)
        model = onnx.load(network.save(path, "y"))
        model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
        onnx.save(model, path)
    assert blamed(locate(candidate, baseline=tmp_path / "b.onnx")) == [("y", "operation")]


def test_one_mistake_in_every_block_is_one_fault(locate, candidate):
    change = {f"{block}.norm": with_attributes(epsilon=0.1) for block in range(3)}
    report = locate(transformer(candidate, change=change | {"2.v": with_weight(np.transpose)}))
    assert blamed(report) == [("0.norm", "operation"), ("2.v", "weights")]
    assert report.locate.faults[0].repeats == 2


def test_a_stray_transpose_is_named_and_not_its_reader(locate, candidate):
    def transposing(network, kind, name, x):
        return network.op("Transpose", "stray", network.op(kind, name, x), perm=[0, 2, 1])

    report = locate(transformer(candidate, change={"1.softmax": transposing}))
    assert blamed(report) == [("stray", "operation")]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_mask_of_minus_infinity_raises_no_warning(locate, tmp_path, candidate):
    causal = {"1.mask": with_weight(lambda mask: np.where(mask < 0, -np.inf, 0))}
    baseline = transformer(tmp_path / "b.onnx", change=causal)
    transformer(candidate, change={"1.mask": left_out})
    assert locate(candidate, baseline=baseline).verdict == "fail"
