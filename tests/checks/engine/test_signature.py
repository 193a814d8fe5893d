import numpy as np
import pytest

from tests.checks.engine.engines import double, save_double, verdicts
from twinrun.base.errors import TwinrunError
from twinrun.checks.engine import make_expected
from twinrun.checks.engine.signature import SignatureInspector
from twinrun.contract import Criteria
from twinrun.render.classic.engine import layout
from twinrun.render.text import render_text
from twinrun.runners import Declared, Profile, Signature
from twinrun.runners.inputs import Sample

PROFILE = [[1, 3], [4, 3], [4, 3]]
ROW = np.zeros((1, 3), np.float32)


@pytest.fixture
def model(tmp_path):
    return save_double(tmp_path / "model.onnx")


def faults(report):
    return report.engine.checks.signature.faults


def inspect(request, response, profile=PROFILE, max_batch=4):
    signature = Signature(
        "a runtime",
        (Declared("x", "float32", (None, 3), Profile((1, 3), (4, 3), (4, 3))),),
        (Declared("y", "float32", (None, 3)),),
        max_batch=max_batch,
    )
    inspector = SignatureInspector(signature, make_expected(None, {"x": profile}, {}), Criteria())
    inspector.watch([Sample(0, "s0", "s0.npy", request)], request, response)
    return inspector.result(finished=True).faults


@pytest.mark.parametrize(
    ("sent", "response", "expected"),
    [
        (ROW, {"y": ROW}, []),
        (
            ROW.astype("f2"),
            {"y": ROW},
            ["input 'x' is declared float32, but the request was float16; try --cast-inputs"],
        ),
        (
            ROW,
            {"y": ROW.astype("f2")},
            ["output 'y' is declared float32, but the response was float16"],
        ),
        (ROW, {"y": ROW[0]}, ["output 'y' is declared [?, 3], but is [3] for s0"]),
        (
            ROW,
            {"z": ROW},
            [
                "output 'y' is declared, but did not come back for s0",
                "output 'z' came back, but is not declared",
            ],
        ),
    ],
)
def test_what_travels_is_held_to_what_is_declared(sent, response, expected):
    assert inspect({"x": sent}, response) == expected


def test_a_built_profile_is_held_to_the_expected_one():
    assert inspect({"x": ROW}, {"y": ROW}, [[1, 3], [2, 3], [4, 3]]) == [
        "the profile of 'x' is 1x3,4x3,4x3, not the expected 1x3,2x3,4x3"
    ]


def test_expectations_that_hold(check, model):
    report = check(model, expect_precision="FP32", expect_shape={"x": (None, 3), "y": (-1, 3)})
    assert (report.verdict, report.engine.checks.signature.unconfirmed) == ("pass", [])


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"expect_precision": "fp16"}, "the precision is float32, not the expected float16"),
        ({"expect_shape": {"y": (None, 4)}}, "for s0, 'y' is [1, 3], not the expected [?, 4]"),
        ({"expect_shape": {"y": (1, 3)}}, "for a batch of 2, 'y' is [2, 3]"),
        ({"expect_shape": {"yy": (None, 3)}}, "Did you mean 'y'?"),
        ({"expect_profile": {"xx": PROFILE}}, "Did you mean 'x'?"),
        ({"expect_profile": {"x": [[1, 2], [4, 2], [4, 2]]}}, "outside the expected profile"),
        ({"expect_profile": {"x": PROFILE}, "batches": [5]}, "above the expected profile's limit"),
    ],
)
def test_expectations_that_break(check, model, options, fault):
    report = check(model, **options)
    (found,) = faults(report)
    assert fault in found
    assert report.verdict == "fail"


def test_what_the_engine_does_not_reveal_is_not_confirmed(check):
    report = check(double, expect_precision="fp16", expect_profile={"x": PROFILE})
    headline = render_text(report).splitlines()[0]
    assert headline.endswith("; precision float16 and profile of 'x' not confirmed")
    assert headline.startswith("INCONCLUSIVE  the signature check cannot be decided")
    assert check(double, expect_profile={"x": PROFILE}).passed


def test_the_classic_layout_gives_the_engines_own_precision(check, model):
    assert layout(check(model, expect_precision="fp16"))["precision"] == "FP32 enabled"


@pytest.mark.parametrize(
    "options",
    [
        {"expect_precision": "half-ish"},
        {"expect_profile": {"x": PROFILE[:2]}},
        {"expect_profile": {"x": PROFILE[::-1]}},
        {"batches": []},
        {"batches": [0]},
        {"timeout": 0},
        {"preprocess": {"colour": "rgb"}},
    ],
)
def test_nonsense_is_refused_before_anything_runs(check, options):
    with pytest.raises(TwinrunError):
        check(lambda x: pytest.fail("the engine ran"), **options)


def test_a_batch_above_the_limit_fails_and_is_not_sent(check, tmp_path):
    report = check(save_double(tmp_path / "fixed.onnx", 1), batches=[1, 2])
    assert faults(report) == ["batch 2 is above the engine's limit of 1"]
    assert (verdicts(report), report.errors) == (("fail", "pass", None, "error"), [])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_late_frame_that_is_not_finite_fails_even_when_values_are_not_judged(check, value):
    def engine(x):
        return np.where(x == 25, np.float32(value), x)

    report = check(engine, contract={"rule": [{"gate": False}]})
    assert report.verdict == "fail"
    assert "at 1 of 3 elements for s5" in faults(report)[0]
    assert check(engine, contract={"rule": [{"equal_nan": True}]}).passed


def test_a_nan_in_a_batch_alone_is_found(check):
    report = check(lambda x: x * np.float32(np.nan if len(x) == 3 else 1))
    assert verdicts(report) == ("fail", "pass", None, "fail")
    assert [batch.finite for batch in report.engine.checks.batch.batches] == [1, 1, 0, 1]
