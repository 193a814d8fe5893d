"""Builds that differ in every way but their meaning."""

import numpy as np
import onnxruntime
import pytest

from tests.checks.locate.networks import (
    WIDTH,
    Network,
    left_out,
    rename,
    transformer,
    with_weight,
    write_samples,
)


def test_a_copy_is_identical(locate, candidate):
    report = locate(transformer(candidate))
    assert (report.verdict, report.locate.outcome) == ("pass", "identical")
    assert report.first_difference is report.first_divergence is None
    assert {layer.status for layer in report.layers} == {"identical"}


def test_half_precision_is_only_rounding(locate, candidate):
    report = locate(transformer(candidate, "float16"))
    assert (report.verdict, report.locate.outcome) == ("pass", "rounding")
    assert report.first_divergence is None
    assert (report.first_difference.node, report.first_difference.cause) == ("0.norm", None)
    assert 1e-4 < report.locate.output_error < 1e-2
    assert report.locate.paired >= report.locate.baseline_tensors - 1
    assert max(layer.own_error for layer in report.layers) < report.layers[-1].accumulated_error
    assert 1e-4 < report.locate.smallest_visible["float16"] < 1e-2


def test_fused_and_renamed_nodes_pair_by_value(locate, candidate):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(candidate)
    onnxruntime.InferenceSession(transformer(candidate).read_bytes(), options)
    rename(candidate)
    found = locate(candidate).locate
    assert found.verdict == "pass"
    assert found.paired == found.candidate_tensors < found.baseline_tensors


ORDER = np.random.default_rng(1).permutation(WIDTH)
ROUTES = {
    "hidden units in another order": {
        "1.up": with_weight(lambda weight: weight[:, ORDER]),
        "1.up.bias": with_weight(lambda bias: bias[ORDER]),
        "1.down": with_weight(lambda weight: weight[ORDER]),
    },
    "the scale folded into the query": {
        "1.q": with_weight(lambda weight: weight / 4),
        "1.q.bias": with_weight(lambda bias: bias / 4),
        "1.scale": left_out,
    },
    "a scale moved from the weights into the norm": {
        "1.norm": with_weight(lambda gain: gain * 1.25),
        **{f"1.{part}": with_weight(lambda weight: weight / 1.25) for part in "qkv"},
    },
    "a mask of -inf": {"1.mask": with_weight(lambda mask: np.where(mask < 0, -np.inf, 0))},
    "a constant added before softmax": {"1.mask": with_weight(lambda mask: mask - 3)},
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_difference_that_is_undone_later_is_no_fault(locate, candidate, route, dtype):
    assert locate(transformer(candidate, dtype, ROUTES[route])).verdict == "pass"


def image_network(path, *, channels_last=False, slope=0.1):
    network, random = Network(), np.random.default_rng(0)
    x = network.op("Transpose", "in", "x", perm=[0, 2, 3, 1]) if channels_last else "x"
    for block in range(4):
        weight = random.normal(0, 0.5, (4, 4))
        if channels_last:
            x = network.op("MatMul", f"mix{block}", x, weight.T)
        else:
            x = network.op("Conv", f"conv{block}", x, weight[:, :, None, None])
        name = f"{'act' if channels_last else 'relu'}{block}"
        x = network.op("LeakyRelu", name, x, alpha=slope if block == 2 else 0.1)
    order = [0, 3, 1, 2] if channels_last else [0, 1, 2, 3]
    return network.save(path, network.op("Transpose", "y", x, perm=order))


def test_another_layout_pairs_throughout(locate, tmp_path, candidate):
    images = write_samples(tmp_path / "images", shape=(1, 4, 6, 6))
    sides = {"baseline": image_network(tmp_path / "nchw.onnx"), "inputs": images}
    found = locate(image_network(candidate, channels_last=True), **sides).locate
    assert (found.verdict, found.paired) == ("pass", 9)
    report = locate(image_network(candidate, channels_last=True, slope=0.2), **sides)
    assert report.first_divergence.node == "act2"
