"""Missing evidence is never a pass, and never a guess."""

import numpy as np
import pytest

from tests.checks.locate.networks import (
    WIDTH,
    Network,
    transformer,
    with_attributes,
    with_weight,
    write_samples,
)
from twinrun import TwinrunError
from twinrun.checks.locate.findings import SampleTally
from twinrun.checks.locate.recording import Op, Recording, ReplayError
from twinrun.checks.locate.store import Spill, TensorStore
from twinrun.contract import Criteria

SLIGHTLY_OFF = {"0.scale": with_weight(lambda scale: scale * 1.002)}


def test_a_score_between_harmless_and_guilty(locate, candidate):
    report = locate(transformer(candidate, "float16", SLIGHTLY_OFF))
    assert (report.verdict, report.locate.outcome) == ("inconclusive", "doubtful")
    assert report.first_divergence is None
    assert report.locate.faults[0].place.node == "0.scale"


def test_a_clear_fault_outranks_an_earlier_doubt(locate, candidate):
    change = SLIGHTLY_OFF | {"2.softmax": with_attributes(axis=1)}
    report = locate(transformer(candidate, "float16", change))
    assert report.first_divergence.node == "2.softmax"
    assert [fault.layer.status for fault in report.locate.faults] == ["blamed", "doubtful"]


def test_a_weight_that_differs_settles_a_doubt(locate, candidate):
    report = locate(transformer(candidate, "float16", {"1.v": with_weight(lambda w: w * 1.0023)}))
    (fault,) = report.locate.faults
    assert 4 < fault.layer.own_error / fault.rounding_error < 6
    assert (report.verdict, fault.place.cause) == ("fail", "weights")


def test_leaving_out_every_output_is_refused(locate, candidate):
    with pytest.raises(TwinrunError, match="none of the outputs: y"):
        locate(transformer(candidate), exclude="*")


def test_a_baseline_that_does_not_repeat(locate, tmp_path, candidate):
    def noisy(network, kind, name, x):
        noise = network.op("RandomNormalLike", "breath", x)
        return network.op(kind, name, network.op("Add", "noised", x, noise))

    baseline = transformer(tmp_path / "random.onnx", change={"1.gelu": noisy})
    report = locate(transformer(candidate), baseline=baseline)
    assert (report.verdict, report.locate.outcome) == ("inconclusive", "baseline_varies")
    assert report.locate.varying_op.node == "breath"


def test_an_output_that_the_candidate_lacks(locate, tmp_path, candidate):
    network = Network()
    outputs = network.op("Tanh", "y", "x"), network.op("Exp", "extra", "x")
    baseline = network.save(tmp_path / "two.onnx", *outputs)
    report = locate(network.save(candidate, "y"), baseline=baseline)
    assert report.verdict == "inconclusive"
    assert "'extra'" in report.locate.gaps[0]
    assert locate(candidate, baseline=baseline, exclude="extra").verdict == "pass"


@pytest.mark.parametrize(
    ("ends", "gap"),
    [
        ([("Reshape", np.array([-1, 8])), ("Reshape", np.array([8, -1]))], "shape [48, 8]"),
        ([("Mul", np.nan)] * 2, "all NaN"),
    ],
)
def test_equal_values_that_prove_nothing(locate, tmp_path, candidate, ends, gap):
    for path, (kind, operand) in zip([tmp_path / "b.onnx", candidate], ends, strict=True):
        network = Network()
        network.save(path, network.op(kind, "y", "x", operand))
    report = locate(candidate, baseline=tmp_path / "b.onnx")
    assert report.verdict == "inconclusive"
    assert gap in report.locate.gaps[0]


def chain(steps, last_factor=1.0, *, shown=True, replay=True):
    """A recording of `steps` multiplications, made by hand."""
    values, ops = TensorStore(Spill(10**6)), []
    x = np.random.default_rng(0).normal(size=WIDTH).astype(np.float32)
    values.add("0", x)
    for step in range(1, steps + 1):
        x = x * np.float32(-1.25 * (last_factor if step == steps else 1))
        ops.append(Op("Mul", (str(step - 1),), (str(step),)))
        if shown or step == steps:
            values.add(str(step), x)

    def run(op, arrays):
        if not replay:
            raise ReplayError("it needs a GPU")
        return [arrays[0] * np.float32(-1.25)]

    return Recording(ops, values, {"x": "0"}, {"y": str(steps)}, run)


def outcome(baseline, candidate, plain=None):
    tally = SampleTally()
    tally.add("0", baseline, candidate, plain)
    report = tally.report(Criteria())
    return report.verdict, report.locate.outcome


@pytest.mark.parametrize("factor", [1 + 1e-7, 1.1])
def test_a_candidate_that_shows_almost_nothing(factor):
    assert outcome(chain(50), chain(50, factor, shown=False)) == (
        "inconclusive",
        "too_little_paired",
    )
    assert outcome(chain(50), chain(50, factor))[0] == ("fail" if factor == 1.1 else "pass")


def test_a_layer_that_cannot_run_again():
    assert outcome(chain(3, replay=False), chain(3, 1.1)) == ("inconclusive", "unchecked")
    assert outcome(chain(3, replay=False), chain(3)) == ("pass", "identical")


def test_a_difference_that_recording_hides():
    baseline, candidate = chain(3), chain(3)
    plain = {"y": baseline.values["3"]}, {"y": baseline.values["3"] * np.float32(1.01)}
    assert outcome(baseline, candidate, plain) == ("inconclusive", "hidden_by_recording")


def test_no_samples():
    assert SampleTally().report(Criteria()).verdict == "inconclusive"


def test_other_inputs_are_blamed_before_any_layer():
    baseline, candidate = chain(3), chain(3)
    for key in list(candidate.values):
        candidate.values.add(key, candidate.values[key] * np.float32(2))
    tally = SampleTally()
    tally.add("0", baseline, candidate)
    report = tally.report(Criteria())
    assert [fault.place.cause for fault in report.locate.faults] == ["outside_input"]
    assert report.verdict == "fail"


@pytest.mark.parametrize(("last", "low"), [("Identity", -1e4), ("Neg", -1e4), ("Identity", -1e10)])
def test_data_that_looks_like_a_mask(locate, tmp_path, candidate, last, low):
    for path, first in [(tmp_path / "b.onnx", low), (candidate, 2 * low)]:
        network = Network()
        moved = network.op("Add", "moved", "x", np.r_[first, np.zeros(WIDTH - 1)])
        network.save(path, network.op(last, "y", moved))
    report = locate(candidate, baseline=tmp_path / "b.onnx")
    assert report.verdict == "inconclusive"
    assert report.locate.gaps[0].startswith("'moved' differs in values below -5,000")


def test_a_masked_output_that_the_narrower_type_cannot_hold(locate, tmp_path, candidate):
    for path, dtype in [(tmp_path / "b.onnx", "float32"), (candidate, "float16")]:
        network = Network(dtype)
        mask = np.r_[float(np.finfo(dtype).min), np.zeros(WIDTH - 1)]
        masked = network.op("Add", "masked", network.cast("enter", "x", dtype), mask)
        network.save(path, network.cast("y", masked, "float32"))
    assert locate(candidate, baseline=tmp_path / "b.onnx").verdict == "pass"


def test_outputs_that_are_empty_on_every_sample(locate, tmp_path, candidate):
    samples = write_samples(tmp_path / "empty", shape=(1, 0, WIDTH))
    for path, kind in [(tmp_path / "b.onnx", "Tanh"), (candidate, "Sigmoid")]:
        network = Network()
        network.save(path, network.op(kind, "y", "x"))
    report = locate(candidate, baseline=tmp_path / "b.onnx", inputs=samples)
    assert report.verdict == "inconclusive"
    assert "Every output is empty" in report.locate.gaps[0]
    np.save(samples / "1.npy", np.ones((1, 2, WIDTH), np.float32))
    assert locate(candidate, baseline=candidate, inputs=samples).verdict == "pass"


def test_a_baseline_that_varies_only_when_recorded(locate, tmp_path, candidate):
    def dropping(network, kind, name, x):
        return network.op("Dropout", "drop", network.op(kind, name, x), 0.1, True)

    baseline = transformer(tmp_path / "training.onnx", change={"1.gelu": dropping})
    report = locate(transformer(candidate), baseline=baseline)
    assert (report.locate.outcome, report.first_divergence) == ("baseline_varies", None)
    assert report.locate.varying_op.node == "drop"


def test_a_mistyped_include_is_refused(locate, candidate):
    with pytest.raises(TwinrunError, match="--include 'z' fits none"):
        locate(transformer(candidate), include=["y", "z"])
