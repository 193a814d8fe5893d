import numpy as np
import pytest

import twinrun
from tests.sources.cases import CASES, plain
from twinrun.sources import collect
from twinrun.sources.hints import parse_hint

pytestmark = pytest.mark.filterwarnings("ignore")


def save_plain(folder, arrays):
    folder.mkdir()
    if len(arrays) == 1:
        np.save(folder / "t.npy", *arrays.values())
    else:
        np.savez(folder / "t.npz", **arrays)
    return folder


def with_last_value_changed(array):
    if not array.size:
        return np.ones((1, *array.shape[1:]), array.dtype)
    changed = array.copy()
    changed.flat[-1] = not array.flat[-1]
    return changed


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_equals_its_plain_twin_until_a_value_changes(case, tmp_path):
    candidate = tmp_path / "candidate"
    candidate.mkdir()
    case.write(candidate / f"t{case.suffix}")
    twins = {key: plain(value) for key, value in case.values.items()}
    arrays = {key: array for key, (array, _) in twins.items()}
    options = {"allow_dtype_change": True, "read_as": case.hints}

    report = twinrun.compare(save_plain(tmp_path / "same", arrays), candidate, **options)
    assert report.verdict == "pass"
    assert len(report.rows) == len(arrays)
    assert all(row.exact_equal for row in report.rows)
    tensors = collect(candidate, [parse_hint(hint) for hint in case.hints]).tensors
    assert [t.dtype for t in tensors if not t.is_number] == [name for _, name in twins.values()]

    key = list(arrays)[-1]
    arrays[key] = with_last_value_changed(arrays[key])
    report = twinrun.compare(save_plain(tmp_path / "changed", arrays), candidate, **options)
    assert (report.verdict, report.summary.failed) == ("fail", 1)
