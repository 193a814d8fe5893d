import numpy as np
import pytest

import twinrun
from tests.checks.engine.engines import (
    causes,
    detector,
    double,
    noisy,
    reordering_detector,
    save_double,
    verdicts,
)
from tests.comparison.judges.detections.scenes import CONTRACT, scene, stacked
from twinrun.render.text import render_text


def slot_numbers(x):
    return np.arange(len(x), dtype=np.float32)[:, None]


def test_a_batch_larger_than_the_inputs_cycles_through_them(check):
    report = check(double, frames=[1, 3, 4])
    batches = report.engine.checks.batch.batches
    assert [batch.frames for batch in batches] == [[1], [1, 3], [1, 3, 4], [1, 3, 4, 1]]
    assert (verdicts(report), causes(report)) == (("pass", "pass", None, "pass"), [])
    assert "batch-invariant" in render_text(report)


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (lambda x: x + (len(x) > 2), ["batch_size"]),
        (lambda x: x + slot_numbers(x), ["slot"]),
        (lambda x: x + (slot_numbers(x) == len(x) - 2), ["slot"]),
        (lambda x: x / np.abs(x).max(), ["neighbours"]),
        (lambda x: x * np.roll(x, 1, axis=0), ["neighbours"]),
        (lambda x: x / np.abs(x).max() + len(x), ["batch_size", "neighbours"]),
        (lambda x: x[::-1], ["swapped_slots"]),
        (lambda x: x[::-1] + np.float32(1e-4) * len(x), ["batch_size", "swapped_slots"]),
        (lambda x: x + (len(x) > 1) * np.random.default_rng().random(1, np.float32), ["chance"]),
    ],
)
def test_a_difference_is_traced_to_its_cause(check, engine, expected):
    report = check(engine)
    assert (verdicts(report), causes(report)) == (("pass", "pass", None, "fail"), expected)


def test_only_what_breaks_the_limit_is_blamed(check):
    report = check(lambda x: x * x.max() + np.float32(1e-4) * len(x), atol=0.01)
    assert causes(report) == ["neighbours"]


def test_a_difference_within_the_limits_is_explained_too(check):
    report = check(lambda x: x + np.float32(1e-4) * len(x), atol=0.01)
    assert (report.verdict, causes(report)) == ("pass", ["batch_size"])


def test_state_that_builds_up_is_not_blamed_on_the_batch_size(check):
    calls = iter(range(99))
    assert causes(check(lambda x: x + (next(calls) > 10))) == ["chance"]


@pytest.mark.parametrize(
    ("model", "contract"),
    [
        (double, None),
        (double, {"rule": [{"gate": False}]}),
        (reordering_detector, CONTRACT),
    ],
)
def test_swapped_slots_are_named(check, model, contract):
    report = check(lambda x: model(x[[0, 2, 1, 3]] if len(x) == 4 else x), contract=contract)
    slots = report.engine.checks.batch.batches[3].slots
    assert [slot.holds_frame for slot in slots] == [None, 2, 1, None]
    assert "in a batch of 4, slots 1, 2 hold the results of slots 2, 1" in render_text(report)


def test_reordered_queries_fail_as_tensors_and_pass_as_objects(check):
    as_tensors = check(reordering_detector)
    assert as_tensors.verdict == "fail"
    assert 'boxes = "dets"' in render_text(as_tensors)
    report = check(reordering_detector, baseline=detector, contract=CONTRACT)
    assert verdicts(report) == ("pass",) * 4
    assert [image.name for image in report.detections] == [f"baseline/s{i}" for i in range(6)]
    assert report.engine.checks.batch.batches[3].slots[0].max_abs["dets"] > 0.1


def test_noise_is_not_blamed_on_batching(check):
    report = check(noisy(1e-3))
    assert (verdicts(report), causes(report)) == (("pass", "fail", None, "inconclusive"), [])
    assert causes(check(noisy(1e-3), atol=0.01)) == []


def test_noise_does_not_hide_a_larger_batch_effect(check):
    model = noisy(1e-3)
    report = check(lambda x: model(x * x.max()))
    assert (verdicts(report), causes(report)) == (("pass", "fail", None, "fail"), ["neighbours"])


def test_harmless_noise_does_not_excuse_a_swap_of_the_same_raw_size(check):
    seeds = iter(range(99))

    def engine(x):
        outputs = detector(x[::-1])
        order = np.random.default_rng(next(seeds)).permutation(20)
        return {name: array[:, order] for name, array in outputs.items()}

    assert verdicts(check(engine, contract=CONTRACT)) == ("pass", "pass", None, "fail")


def test_duplicates_are_passed_over_and_a_long_run_is_sampled_widely(tmp_path):
    for index in range(60):
        np.save(tmp_path / f"{index}.npy", np.float32([[max(index, 5)]]))
    frames = twinrun.engine(double, inputs=tmp_path).engine.checks.batch.batches[3].frames
    assert frames == [0, 13, 21, 29]


def test_frames_with_objects_are_preferred_since_empty_ones_hide_a_swap(check):
    def engine(x):
        numbers = [int(row[0]) for row in x[::-1]]
        return stacked(*(scene(number, objects=3 * (number > 3)) for number in numbers))

    report = check(engine, contract=CONTRACT)
    assert report.engine.checks.batch.batches[3].frames == [4, 5, 0, 1]
    assert (report.verdict, causes(report)) == ("fail", ["swapped_slots"])
    assert check(engine, contract=CONTRACT, batches=[1, 2]).verdict == "fail"


def test_batches_of_copies_can_fail_but_not_pass(check):
    report = check(lambda x: x / x.max(), frames=[2])
    assert verdicts(report) == ("pass", "pass", None, "inconclusive")
    assert "made of copies" in report.warnings[0]
    assert "invariant" not in render_text(report)
    assert check(lambda x: x + len(x), frames=[2]).verdict == "fail"
    assert verdicts(check(double, frames=[2], batches=[1])) == ("pass", "pass", None, None)


def test_inputs_that_cannot_share_a_batch_leave_it_undecided(tmp_path):
    for length in (2, 3):
        np.save(tmp_path / f"{length}.npy", np.ones((1, length)))
    report = twinrun.engine(double, inputs=tmp_path)
    assert report.verdict == "inconclusive"
    assert "no two distinct inputs have one shape" in report.warnings[0]


def test_an_engine_that_ignores_its_input_gets_a_warning(check):
    assert check(double).warnings == []
    assert "4 distinct inputs gave the same outputs" in check(lambda x: 0 * x).warnings[0]


def test_several_inputs_of_several_lengths(tmp_path):
    for index, length in enumerate([5, 3, 3, 5, 3]):
        ids = np.arange(length)[None] + index
        np.savez(tmp_path / f"{index}.npz", ids=ids, mask=np.ones((1, length), bool))
    report = twinrun.engine(lambda ids, mask: (ids * mask, ids.sum(1)), inputs=tmp_path)
    assert report.passed
    assert report.engine.checks.batch.batches[3].frames == [1, 2, 4, 1]


@pytest.mark.parametrize(
    "form",
    [
        np.squeeze,
        lambda x: x[:, 0].squeeze(),
        lambda x: np.stack([x, x]),
        lambda x: np.concatenate([np.tile(row, (int(row[0]), 1)) for row in x]),
    ],
    ids=["squeezed", "scalar", "second axis", "rows end to end"],
)
def test_a_batch_axis_is_found_wherever_it_is(check, form):
    report = check(lambda x: form(x))
    assert (report.verdict, report.engine.checks.batch.unbatched) == ("pass", [])
    assert verdicts(check(lambda x: form(x[::-1])))[3] == "fail"


def test_outputs_without_a_batch_axis_are_listed_as_not_judged(check):
    report = check(lambda x: {"y": x, "anchors": np.ones((1, 4)), "mean": x.mean(0)})
    assert (report.verdict, report.engine.checks.batch.unbatched) == ("pass", ["anchors", "mean"])
    assert render_text(report).splitlines()[0].endswith("'anchors', 'mean' not judged in batches")
    assert "invariant" not in render_text(report)
    assert check(lambda x: x.sum(), batches=[2]).verdict == "inconclusive"


def test_an_engine_that_drops_slots_fails(check):
    def engine(x):
        return {"y": x, "z": x[:1]}

    report = check(engine)
    assert verdicts(report)[3] == "fail"
    assert "'z' is [1, 3] for one sample, but [1, 3] for 2" in render_text(report)
    assert check(engine, exclude="z").passed


def test_detections_laid_end_to_end_must_add_up(check):
    def engine(extra):
        def run(x):
            scenes = [scene(int(row[0])) for row in x] + [scene()] * extra * (len(x) > 1)
            return {"x": x, **{key: np.vstack([s[key] for s in scenes]) for key in scenes[0]}}

        return run

    assert check(engine(0), contract=CONTRACT).passed
    report = check(engine(1), contract=CONTRACT)
    assert (verdicts(report)[3], report.errors) == ("fail", [])


def test_an_output_that_only_a_batch_lacks_fails(check):
    assert verdicts(check(lambda x: {"y": x, **({"z": x} if len(x) < 3 else {})}))[3] == "fail"


@pytest.mark.parametrize(("size", "verdict"), [(1, None), (3, "pass"), (8, "pass")])
def test_an_engine_of_one_fixed_size(check, tmp_path, size, verdict):
    report = check(save_double(tmp_path / "fixed.onnx", size), baseline=double)
    assert verdicts(report) == ("pass", "pass", "pass", verdict)
    assert [batch.size for batch in report.engine.checks.batch.batches] == [size]
