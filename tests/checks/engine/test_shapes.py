"""Inputs of unequal length, batch axes that are not the first, and faults that follow a shape."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import twinrun
from tests.checks.engine.engines import causes, verdicts
from tests.runners.models import save_graph
from twinrun.base.errors import TwinrunError
from twinrun.render.text import render_text

PAD = {"ids": 0, "mask": 0}


@pytest.fixture
def prompts(tmp_path):
    random = np.random.default_rng(0)
    for number, length in enumerate([5, 9, 5, 7, 9, 7]):
        ids = random.integers(1, 30, (1, length))
        np.savez(tmp_path / f"p{number}.npz", ids=ids, mask=np.ones_like(ids))
    return tmp_path


def right(ids, mask):
    hidden = (ids + 1) * mask.cumsum(1)
    return {"hidden": hidden, "pooled": (hidden * mask).sum(1)}


def shifted(ids, mask):
    return {"pooled": (ids * np.ones_like(mask).cumsum(1) * mask).sum(1)}


def unmasked(ids, mask):
    return {"pooled": (ids + 1).sum(1)}


def test_the_first_line_says_that_lengths_were_not_mixed(prompts):
    headline, *details = render_text(twinrun.engine(unmasked, inputs=prompts)).splitlines()
    assert headline.endswith("4 of 6 samples left out of batches, which did not mix shapes")
    text = "\n".join(details)
    assert "left out, since a batch holds one shape: p1, p3, p4, p5" in text
    assert "--pad ids=0 --pad mask=0" in text
    assert "invariant" not in text


@pytest.mark.parametrize(
    ("model", "side", "expected"),
    [
        (right, "left", []),
        (right, None, []),
        (shifted, "left", ["padding"]),
        (shifted, "right", []),
        (unmasked, "left", ["padding"]),
        (unmasked, "right", ["padding"]),
    ],
)
def test_padding_shows_what_mishandles_it(prompts, model, side, expected):
    report = twinrun.engine(model, inputs=prompts, pad=PAD, pad_side=side, batches=[1, 2, 4])
    check = report.engine.checks.batch
    assert (check.verdict, causes(report)) == ("fail" if expected else "pass", expected)
    assert ([batch.padded for batch in check.batches], check.left_out) == ([False, True, True], [])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "form",
    [
        lambda ids, mask: ids.T,
        lambda ids, mask: ids.reshape(-1),
        lambda ids, mask: ids[mask == 1],
        lambda ids, mask: ids[:, :, None] * ids[:, None],
        lambda ids, mask: ids.squeeze(),
    ],
    ids=["time first", "flattened", "padding removed", "two padded axes", "squeezed"],
)
def test_only_real_positions_of_an_output_are_compared(prompts, form, side):
    options = {"inputs": prompts, "pad": {"ids": 99, "mask": 0}, "pad_side": side}
    assert verdicts(twinrun.engine(form, **options))[3] == "pass"
    backwards = twinrun.engine(lambda ids, mask: form(ids[::-1], mask[::-1]), **options)
    assert verdicts(backwards)[3] == "fail"


def test_an_input_that_is_not_padded_still_keeps_samples_apart(prompts):
    report = twinrun.engine(right, inputs=prompts, pad={"ids": 0})
    assert (report.engine.checks.batch.left_out, report.caveats) == (
        [1, 3, 4, 5],
        ["no batch needed --pad"],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": {"idz": 0}}, "--pad names 'idz', and no input does. Did you mean 'ids'?"),
        ({"pad": {"ids": 0.5}}, "--pad cannot fill 'ids', of int64, with 0.5"),
        ({"batch_axis": {"ids": 1}}, "needs size 1 on its batch axis, 1"),
        ({"batch_axis": {"ids": 7}}, "needs size 1 on its batch axis, 7"),
    ],
)
def test_options_that_do_not_suit_the_samples_are_errors(prompts, options, message):
    report = twinrun.engine(right, inputs=prompts, **options)
    assert (report.verdict, message in report.errors[0]) == ("error", True)


def test_a_side_without_padding_is_refused(prompts):
    with pytest.raises(TwinrunError, match="--pad-side needs --pad"):
        twinrun.engine(right, inputs=prompts, pad_side="left")


def test_a_fault_that_follows_the_length_names_the_lengths(prompts):
    def traced(ids, mask):
        return right(ids + (ids.shape[1] > 5), mask)

    text = render_text(twinrun.engine(traced, baseline=right, inputs=prompts, batches=[1]))
    assert "differs from the baseline where axis 1 of 'ids' is 7, 9\n" in text
    assert "and agree where it is 5." in text


def test_lengths_are_not_blamed_when_one_both_fails_and_holds(prompts):
    first = np.load(prompts / "p0.npz")["ids"]

    def faulty(ids, mask):
        return right(ids + np.array_equal(ids, first), mask)

    report = twinrun.engine(faulty, baseline=right, inputs=prompts, batches=[1])
    assert (report.verdict, "axis" in render_text(report)) == ("fail", False)


@pytest.mark.parametrize(("batch", "sizes"), [("n", [1, 2, 3, 4]), (3, [3])])
def test_a_batch_axis_that_is_not_the_first(tmp_path, batch, sizes):
    ports = ([(name, TensorProto.FLOAT, [5, batch, 2])] for name in "xy")
    model = save_graph(tmp_path / "m.onnx", [helper.make_node("Neg", ["x"], ["y"])], *ports)
    for number in range(4):
        np.save(tmp_path / f"{number}.npy", np.full((5, 1, 2), number, np.float32))
    assert "--batch-axis x=AXIS" in twinrun.engine(model, inputs=tmp_path).errors[0]
    report = twinrun.engine(model, baseline=lambda x: -x, inputs=tmp_path, batch_axis={"x": 1})
    assert verdicts(report) == ("pass",) * 4
    assert [each.size for each in report.engine.checks.batch.batches] == sizes
    assert [item.name for item in report.skipped] == [str(model)]
