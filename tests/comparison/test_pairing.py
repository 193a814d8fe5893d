import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import twinrun

X = torch.arange(6.0)


@pytest.fixture
def runs(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name / "step5").mkdir(parents=True)
    return tmp_path / "a", tmp_path / "b"


def statuses(*sides, **options):
    return {row.name: row.status for row in twinrun.compare(*sides, **options).rows}


def test_names_pair_across_formats_over_both_sides(runs):
    a, b = runs
    torch.save({"layer": [{"weight": X}], "gone": X}, a / "step5/ckpt.pt")
    save_file({"layer.0.weight": X, "new": X + 1}, b / "step5/ckpt.safetensors")
    assert statuses(a, b) == {
        "step5/ckpt:gone": "missing",
        "step5/ckpt:layer.0.weight": "identical",
        "step5/ckpt:new": "missing",
    }


def test_the_step_is_the_last_number_of_the_files_own_name(runs):
    a, _ = runs
    torch.save({"layer7": X}, a / "step5/v2_x_03.pt")
    torch.save(X, a / "step5/y.pt")
    rows = twinrun.compare(a, a).rows
    assert [(row.step, row.series) for row in rows] == [(3, "step5/v2_x_*:layer7"), (None, None)]


def test_a_file_lends_its_name_to_a_file_or_arrays_opposite(tmp_path):
    old, new = tmp_path / "old.pt", tmp_path / "new.npz"
    torch.save({"x": X, "y": X}, old)
    np.savez(new, x=X.numpy(), y=X.numpy() + 1)
    expected = {"old:x": "identical", "old:y": "differs"}
    assert statuses(old, new) == statuses(old, {"x": X, "y": X + 1}) == expected
    assert statuses({"x": X, "y": X + 1}, old) == expected
    assert twinrun.compare(old, twinrun.load(old)).passed


def test_a_bare_tensor_pairs_with_the_only_tensor_of_a_container(runs):
    a, b = runs
    torch.save(X, a / "t.pt")
    torch.save({"out": X, "step": 3}, b / "t.pt")
    (row,) = twinrun.compare(a, b).rows
    assert (row.name, row.status) == ("t", "identical")
    assert row.notes[0].endswith("not compared: step")
    assert statuses(b, a) == {"t:out": "identical"}
    torch.save({"out": X, "other": X}, b / "t.pt")
    assert set(statuses(a, b).values()) == {"missing"}


def test_python_numbers_are_rows():
    report = twinrun.compare({"x": X, "loss": 0.31, "n": 0}, {"x": X, "loss": 0.32, "n": 0.0})
    assert [(row.name, row.is_number, row.passed) for row in report.rows] == [
        ("loss", True, False),
        ("n", True, True),
        ("x", False, True),
    ]


def test_an_unreadable_file_is_one_error_and_no_selection_hides_it(runs):
    a, b = runs
    for run in runs:
        torch.save({"weight": X, "bias": X}, run / "ckpt.pt")
        torch.save({"weight": X, "bias": X}, run / "good.pt")
    (b / "ckpt.pt").write_bytes((b / "ckpt.pt").read_bytes()[:-30])
    assert statuses(a, b) == {"ckpt": "error", "good:bias": "identical", "good:weight": "identical"}
    assert twinrun.compare(a, b, include="*weight").verdict == "error"
    assert twinrun.compare(a, b, contract={"rule": [{"match": "ckpt:bias"}]}).verdict == "error"
    assert twinrun.compare(a, b, include="good:*").verdict == "pass"


@pytest.mark.parametrize("options", [{"include": ["x", "typo"]}, {"exclude": "*"}])
def test_a_selection_of_nothing_is_an_error(options):
    with pytest.raises(twinrun.TwinrunError):
        twinrun.compare({"x": X}, {"x": X}, **options)


def test_an_exclude_meant_for_keys_does_not_excuse_an_unreadable_file(runs):
    a, b = runs
    for run in runs:
        torch.save({"layers": [X, X + 1]}, run / "ckpt_10.pt")
        torch.save({"layers": [X, X + 1]}, run / "good.pt")
    (b / "ckpt_10.pt").write_bytes(b"")
    report = twinrun.compare(a, b, exclude="*0")
    assert report.verdict == "error"
    assert "end it with *" in report.warnings[0]
    for glob in ("ckpt_10", "ckpt*"):
        assert statuses(a, b, exclude=glob) == {f"good:layers.{i}": "identical" for i in (0, 1)}


def test_two_names_for_the_same_values_get_a_warning(runs):
    a, b = runs
    torch.save(X, a / "x.pt")
    (b / "x.pt").symlink_to(a / "x.pt")
    for sides in (runs, ({"x": X, "n": 1}, {"x": X[:], "n": 1})):
        assert "the same files or the same memory" in twinrun.compare(*sides).warnings[0]
    assert not twinrun.compare(X, X.clone()).warnings
    assert not twinrun.compare(a / "x.pt", X).warnings


def test_only_a_file_given_directly_lends_its_name_and_only_to_arrays(runs):
    a, b = runs
    torch.save({"x": X}, a / "old.pt")
    torch.save({"x": X}, b / "new.pt")
    expected = {"new:x": "missing", "old:x": "missing"}
    assert statuses(a / "old.pt", b) == statuses(a, b / "new.pt") == expected


def test_an_unreadable_file_hides_rows_on_either_side_and_one_bad_tensor_hides_none(runs):
    a, b = runs
    torch.save({"x": X, "y": X}, a / "f.pt")
    (b / "f.pt").write_bytes(b"")
    assert statuses(a, b) == statuses(b, a) == {"f": "error"}
    torch.save({"x": X.to("meta")}, b / "f.pt")
    assert statuses(a, b) == {"f:x": "error", "f:y": "missing"}
