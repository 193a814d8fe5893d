import hashlib
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import twinrun
from tests.checks.engine.engines import (
    detector,
    double,
    noisy,
    reordering_detector,
    save_double,
    verdicts,
)
from tests.comparison.judges.detections.scenes import CONTRACT, TABLE, scene, stacked
from tests.runners.models import save_graph
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine.driving import TensorDriver
from twinrun.render.text import render_text
from twinrun.runners.inputs import read_pictures


def failing_when(condition):
    def engine(x):
        if condition(x):
            raise RuntimeError("out of memory")
        return double(x)

    return engine


def test_old_against_new_names_the_frame_that_differs(check):
    report = check(lambda x: double(np.where(x == 15, x + 1, x)), baseline=double, atol=0.5)
    assert verdicts(report) == ("pass", "pass", "fail", "pass")
    (row,) = (row for row in report.rows if not row.passed)
    assert (row.name, row.max_abs, row.worst.index) == ("baseline/s5:y", 2, (0, 1))


def test_both_engines_get_the_bytes_that_the_report_records(check):
    seen = {"old": [], "new": []}

    def engine(side):
        def run(x):
            seen[side].append(hashlib.sha256(x).hexdigest())
            x *= 2
            return x

        return run

    report = check(engine("new"), baseline=engine("old"))
    assert [frame.input_sha256 for frame in report.engine.frames] == seen["old"] == seen["new"][:6]


def test_the_baselines_only_input_may_have_another_name(check, tmp_path):
    assert check(double, baseline=save_double(tmp_path / "old.onnx", name="images")).passed


def test_outputs_of_text_are_compared(check, tmp_path):
    def spelling(operation):
        nodes = [
            helper.make_node(operation, ["x"], ["y"]),
            helper.make_node("Cast", ["y"], ["text"], to=TensorProto.STRING),
        ]
        ports = (
            [("x", TensorProto.FLOAT, ["batch", 3])],
            [("text", TensorProto.STRING, ["batch", 3])],
        )
        return save_graph(tmp_path / f"{operation}.onnx", nodes, *ports)

    assert verdicts(check(spelling("Abs"), baseline=spelling("Relu"))) == ("pass",) * 4
    assert verdicts(check(spelling("Abs"), baseline=spelling("Neg")))[2] == "fail"


def test_a_renamed_output_is_missing(check):
    report = check(lambda x: {"z": 2 * x, "x": x}, baseline=lambda x: {"y": 2 * x, "x": x})
    assert (verdicts(report)[2], report.summary.missing) == ("fail", 12)


def test_an_unstable_baseline_cannot_convict_the_candidate_of_a_small_difference(check):
    report = check(double, baseline=noisy(1e-3))
    assert (report.verdict, report.summary.failed) == ("inconclusive", 0)
    assert "The baseline breaks the contract against itself" in render_text(report)
    assert check(lambda x: double(x + 1), baseline=noisy(1e-3)).verdict == "fail"


def test_one_empty_frame_is_fine_and_a_run_of_them_is_inconclusive(check):
    def engine(offset, last_with_objects):
        def run(x):
            numbers = [int(row[0]) for row in x]
            return stacked(
                *(
                    scene(n) if n <= last_with_objects else scene(n + offset, objects=0)
                    for n in numbers
                )
            )

        return run

    assert check(engine(9, 0), baseline=engine(0, 0), contract=CONTRACT).verdict == "pass"
    assert check(engine(9, -1), baseline=engine(0, -1), contract=CONTRACT).verdict == "inconclusive"


@pytest.mark.parametrize(
    "contract", [{"rule": [{"gate": False}]}, {"detections": {**TABLE, "gate": False}}]
)
def test_gate_false_shows_the_figures_and_says_that_values_were_not_judged(check, contract):
    report = check(lambda x: detector(x + len(x)), baseline=detector, contract=contract)
    assert verdicts(report) == ("pass", None, None, None)
    headline, *details = render_text(report).splitlines()
    assert headline == "PASS  the signature check holds; values were not judged (gate = false)"
    assert any("not judged; max_abs labels" in line for line in details)


@pytest.mark.parametrize("match", ["y", "*y", "*:y"])
def test_a_rule_fits_an_output_by_its_name(check, match):
    contract = {"rule": [{"match": match, "atol": 3}]}
    report = check(lambda x: double(x + 1), baseline=double, contract=contract)
    assert (report.verdict, report.contract.rules[0].match) == ("pass", match)


@pytest.mark.parametrize("baseline", [None, double])
@pytest.mark.parametrize("contract", [{"rule": [{"match": "logits"}]}, CONTRACT])
def test_a_contract_that_does_not_fit_stops_at_the_first_frame(check, contract, baseline):
    report = check(double, baseline=baseline, contract=contract)
    assert (report.verdict, len(report.engine.frames), len(report.errors)) == ("error", 1, 1)


@pytest.mark.parametrize(
    ("candidate", "baseline", "expected", "error"),
    [
        (failing_when(lambda x: len(x) == 3), double, ("pass", "pass", "pass", "error"), "batch 3"),
        (double, failing_when(lambda x: x[0, 0] == 2), ("pass", "pass", "error", "pass"), "on s2"),
        (failing_when(lambda x: x[0, 0] == 5), double, ("error", "pass", "error", "pass"), "s5: "),
        (double, "absent.onnx", ("pass", "pass", "error", "pass"), "absent.onnx"),
        (lambda image, size: image, double, ("error",) * 4, "has no input 'x'"),
    ],
)
def test_finished_checks_stay_after_an_error(check, candidate, baseline, expected, error):
    report = check(candidate, baseline=baseline)
    assert (report.verdict, verdicts(report)) == ("error", expected)
    assert error in render_text(report)


def test_a_failure_outranks_a_later_error(check):
    report = check(lambda x: double(x + 1), baseline=failing_when(lambda x: x[0, 0] == 2))
    assert (report.verdict, len(report.engine.checks.baseline.trials)) == ("fail", 2)


def test_a_damaged_sample_is_an_error_after_those_before_it(check, samples):
    (samples / "s4.npz").write_bytes(b"PK")
    report = check(double)
    assert (report.verdict, verdicts(report)) == ("error", ("pass", "pass", None, "pass"))
    assert render_text(report).startswith("ERROR  stopped after 4 samples")


def test_saved_outputs_give_compare_the_same_answer(check, tmp_path):
    saved = tmp_path / "saved"
    report = check(reordering_detector, baseline=detector, contract=CONTRACT, save=saved)
    later = twinrun.compare(saved / "baseline", saved / "candidate", contract=CONTRACT)
    assert later.passed
    assert [image.objects for image in later.detections] == [i.objects for i in report.detections]
    with pytest.raises(TwinrunError, match="not an empty folder"):
        check(double, save=saved)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_saving_keeps_names_and_dtypes(check, tmp_path, dtype):
    check(lambda x: {"file": x.astype(dtype), "a/b": x > 1}, frames=[1], save=tmp_path / "saved")
    loaded = twinrun.load(tmp_path / "saved/candidate")
    assert (loaded["s1:file"].dtype, loaded["s1:file"].tolist()) == (dtype, [[1, 11, 21]])
    assert loaded["s1:a/b"].tolist() == [[False, True, True]]


def test_a_frames_picture_can_be_fetched_again(tmp_path):
    picture = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    Image.fromarray(picture).save(tmp_path / "a.png")
    report = twinrun.engine(double, inputs=tmp_path, preprocess={"size": (4, 4)})
    (frame,) = report.engine.frames
    assert frame.file_sha256 == hashlib.sha256((tmp_path / "a.png").read_bytes()).hexdigest()
    assert (frame.picture_size, report.engine.candidate.inputs[0].shape) == ((6, 8), (1, 3, 4, 4))
    assert np.array_equal(next(read_pictures(frame.path, [frame.source_time])), picture)


def test_outputs_are_let_go_as_the_frames_pass(tmp_path, monkeypatch):
    for index in range(80):
        np.save(tmp_path / f"{index}.npy", np.float32([[index]]))
    outputs, alive, run = [], [], TensorDriver.run

    def watched(self, *samples):
        response = run(self, *samples)
        outputs.append(weakref.ref(response["y"]))
        alive.append(sum(reference() is not None for reference in outputs))
        return response

    monkeypatch.setattr(TensorDriver, "run", watched)
    assert twinrun.engine(double, baseline=double, inputs=tmp_path).passed
    assert len(alive) > 160
    assert max(alive) < 16


def test_outputs_that_are_all_empty_do_not_pass(check):
    report = check(lambda x: x[:, :0], baseline=lambda x: x[:, :0])
    assert (report.verdict, len(report.errors)) == ("error", 1)
    assert "every output of the candidate was empty" in report.errors[0]
    assert check(lambda x: {"y": x, "none": x[:, :0]}).passed
    assert not check(lambda x: {"y": x, "none": x[:, :0]}, exclude="y").passed


def test_one_engine_on_both_sides_gets_a_warning(check):
    assert "same engine" in check(double, baseline=double).warnings[0]


def test_a_steady_nan_among_detections_is_not_called_a_difference(check):
    def engine(x):
        outputs = detector(x)
        outputs["dets"][:, 0] = np.nan
        return outputs

    report = check(engine, contract={**CONTRACT, "rule": [{"equal_nan": True}]})
    assert render_text(report).splitlines()[0] == "FAIL  the detections are not finite"
    assert "4 samples run twice: identical, but not finite" in render_text(report)


def test_outputs_that_could_not_be_saved_are_not_said_to_be(check, samples):
    report = check(double, save=samples / "s0.npz/saved")
    assert (report.verdict, report.engine.saved) == ("error", None)
