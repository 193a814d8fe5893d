"""Files that ONNX Runtime's own quantiser writes."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import twinrun
from tests.checks.locate.networks import Network, write_samples
from twinrun.cli.locate import command

FORMATS = pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)


def convolutions(path, shifted=None, pooled=False):
    """conv1 has one huge channel that nothing reads, which coarsens all the others."""
    network, random, x = Network(), np.random.default_rng(0), "x"
    for number in range(6):
        weight = random.normal(0, 0.17, (8, 8, 3, 3))
        if number == 1:
            weight[0] *= 12
        if number == 2:
            weight[:, 0] = 0
        pads = [0, 0, 2, 2] if number == shifted else [1] * 4
        x = network.op(
            "Relu", f"relu{number}", network.op("Conv", f"conv{number}", x, weight, pads=pads)
        )
        if pooled and number == 1:
            x = network.op("MaxPool", "pool", x, kernel_shape=[2, 2])
    return network.save(path, x)


@pytest.fixture
def images(tmp_path):
    return write_samples(tmp_path / "images", 2, (1, 8, 12, 12))


def quantise(source, path, images, form, **options):
    feeds = ({"x": np.load(file)} for file in images.iterdir())

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    # Signed weights would saturate on processors without VNNI.
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantization.quantize_static(source, path, Reader(), form, **types, **options)
    return path


@FORMATS
@pytest.mark.parametrize("pooled", [False, True])
def test_keeping_the_named_nodes_in_float_does_what_was_promised(
    tmp_path, candidate, images, form, pooled
):
    sides = {"baseline": convolutions(tmp_path / "float.onnx", pooled=pooled), "inputs": images}
    first = twinrun.locate(quantise(sides["baseline"], candidate, images, form), **sides).locate
    assert (first.outcome, first.costliest) == ("rounding", [])

    printed = CliRunner().invoke(command, first.next_command[2:]).output
    exec(printed[printed.index("nodes_to_exclude") :], pasted := {})
    nodes = pasted["nodes_to_exclude"]
    assert {"conv1", "relu1", "conv2"} <= set(nodes)
    assert "conv5" not in nodes
    quantise(sides["baseline"], candidate, images, form, nodes_to_exclude=nodes)
    assert twinrun.locate(candidate, **sides).locate.output_error < first.output_error / 2


def test_rounding_that_breaks_the_limits_is_weighed_unasked(tmp_path, candidate, images):
    baseline = convolutions(tmp_path / "float.onnx")
    quantise(baseline, candidate, images, QuantFormat.QDQ)
    report = twinrun.locate(candidate, baseline=baseline, inputs=images, relative_l2=1e-3)
    assert report.verdict == "fail"
    assert report.locate.costliest[-1].share_left <= 0.5


def test_a_judges_mean_covers_all_samples_as_in_engine(tmp_path, candidate, images):
    sides = {"baseline": convolutions(tmp_path / "float.onnx"), "inputs": images}
    quantise(sides["baseline"], candidate, images, QuantFormat.QDQ)
    rows = twinrun.locate(candidate, judge="logits", **sides).rows
    least, most = sorted(row.meaning.figures.mean_kl for row in rows)
    for share, verdict in ((0.75, "pass"), (0.25, "fail")):
        rule = {"judge": "logits", "mean_kl_max": least + share * (most - least)}
        assert twinrun.locate(candidate, contract={"rule": [rule]}, **sides).verdict == verdict


@FORMATS
def test_a_fault_among_integer_ops(tmp_path, candidate, images, form):
    quantise(convolutions(tmp_path / "wrong.onnx", shifted=4), candidate, images, form)
    report = twinrun.locate(candidate, baseline=convolutions(tmp_path / "b.onnx"), inputs=images)
    (fault,) = report.locate.faults
    assert (fault.place.node.removesuffix("_quant"), fault.attributes[0].name) == ("conv4", "pads")


@pytest.mark.parametrize("push", [1, -1])
@pytest.mark.parametrize("rectified", [False, True])
def test_layers_that_a_fault_drives_out_of_range_are_not_blamed(
    tmp_path, candidate, images, push, rectified
):
    network, random, x = Network(), np.random.default_rng(0), "x"
    for number in range(4):
        weight, bias = random.uniform(0, 0.2, (8, 8, 1, 1)), random.normal(0, 0.1, 8)
        x = network.op("Conv", f"conv{number}", x, weight * (-1) ** (number > 1), bias)
        x = network.op("Relu", f"relu{number}", x) if rectified and number == 2 else x
    baseline = network.save(tmp_path / "float.onnx", x)
    model = onnx.load(quantise(baseline, candidate, images, QuantFormat.QDQ))
    bias = next(w for w in model.graph.initializer if w.data_type == w.INT32 and w.dims == [8])
    bias.raw_data = np.full(8, push * 500_000, "<i4").tobytes()
    onnx.save(model, candidate)
    faults = twinrun.locate(candidate, baseline=baseline, inputs=images).locate.faults
    assert [each.place.node for each in faults if each.layer.status == "blamed"] == ["conv0"]
