"""Strings, the cells of tables and the bytes of other files, for which no tolerance is meant.

Only a table's fractional numbers go by the limits.
"""

import os
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges import Context, Judge, Judgement
from twinrun.comparison.judges.blind_spots import PLAINLY_DIFFERENT, RELATIVE_LIMITS
from twinrun.comparison.judges.drafts import Draft, describe
from twinrun.comparison.judges.limits import broken_limits
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Criteria
from twinrun.report.rows import Broken, Row
from twinrun.sources.formats.tables.cells import Cell, Cells
from twinrun.tensors.dtypes import STRING
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Tensor

BYTES = "bytes"
"""The format of a row that is a whole file, or a part of one, as it is stored."""
_BLOCK = 1 << 18
_MOST_SHOWN = 3
_BEFORE, _AFTER = 20, 50


def is_text(tensor: Tensor | None) -> bool:
    return tensor is not None and (tensor.dtype == STRING or tensor.format == BYTES)


class TextJudge(Judge):
    name = "text"

    def claim(self, pairs: Sequence[Pair], criteria: Criteria) -> Sequence[Pair]:
        return [pair for pair in pairs if is_text(pair.baseline) or is_text(pair.candidate)]

    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement:
        rows = [self._row(pair, context) for pair in pairs]
        rule_at = context.criteria.contract.rule_at
        hidden = (
            _hidden_change(pair)
            for pair, row in zip(pairs, rows, strict=True)
            if row.status == "within" and rule_at(row.rule).limits.keys() <= RELATIVE_LIMITS
        )
        return Judgement(rows, cautions=[*islice(filter(None, hidden), 1)])

    def _row(self, pair: Pair, context: Context) -> Row:
        old, new = pair.baseline, pair.candidate
        if old and new and isinstance(old.values, Cells) and isinstance(new.values, Cells):
            return self._cells_row(pair, old.values, new.values, context)
        # With nothing to judge, a log may be of any length.
        gated = context.criteria.contract.rule_for(pair.name).gate
        draft = exact_draft(pair, context.criteria, forgiven=() if gated else ("shape",))
        if not (old and new) or draft.error or draft.faults or old.shape != new.shape:
            return draft.row(self.name)
        try:
            count, places = differences(old, new)
        except UnreadableError as error:
            draft.error = str(error)
            return draft.row(self.name)
        if old.format == BYTES:
            findings = [f"first at byte {at:,}" for at, _, _ in places[:1]]
        else:
            findings = [_change(_index(at, old.shape), *values) for at, *values in places]
        return self._exact_row(draft, old.size, count, findings)

    def _exact_row(self, draft: Draft, size: int, count: int, findings: list[str]) -> Row:
        draft.fields.update(elements=size, differing=count, exact_equal=not count)
        broken = [Broken("text", count)] if count else []
        return draft.row(self.name, broken, findings=tuple(findings))

    def _cells_row(self, pair: Pair, old: Cells, new: Cells, context: Context) -> Row:
        fractions, wrong = _sort_cells(old, new)
        if wrong or not fractions:
            findings = [_cell_change(old, new, at) for at in wrong[:_MOST_SHOWN]]
            draft = exact_draft(pair, context.criteria, forgiven=("shape",))
            return self._exact_row(draft, max(len(old.items), len(new.items)), len(wrong), findings)
        numbers = Pair(pair.name, pair.stem, _floats(old, fractions), _floats(new, fractions))
        reference = pair.reference.values if pair.reference else None
        if isinstance(reference, Cells) and not _sort_cells(old, reference)[1]:
            numbers.reference = _floats(reference, fractions)
        draft = Draft(numbers, context.criteria)
        if draft.task:
            draft.take(*context.measure([draft.task], None))
        if worst := draft.fields.pop("worst", None):
            change = _cell_change(old, new, fractions[worst.index[0]])
            draft.fields["findings"] = (f"{'worst' if draft.metrics else 'first'} {change}",)
        draft.fields |= describe(pair)
        if numbers.reference:
            from twinrun.comparison.judges.yardstick import YardstickJudge

            return YardstickJudge().row(draft)
        return draft.row(self.name, broken_limits(draft))


def _hidden_change(pair: Pair) -> Caution | None:
    """A limit on the whole lets a large number, such as a token count, hide a wrong loss."""
    old, new = (side and side.values for side in (pair.baseline, pair.candidate))
    if pair.reference or not (isinstance(old, Cells) and isinstance(new, Cells)):
        return None
    places = _sort_cells(old, new)[0]
    before, after = (_floats(side, places).read() for side in (old, new))
    with np.errstate(invalid="ignore"):
        far = np.flatnonzero(np.abs(after - before) > PLAINLY_DIFFERENT * np.abs(before))
    if not far.size:
        return None
    change = _cell_change(old, new, places[far[0]])
    return Caution.of(f"larger numbers hide a change in {pair.name}", f", {change}. Give --rtol")


def exact_draft(pair: Pair, criteria: Criteria, forgiven: Sequence[str] = ()) -> Draft:
    """No option lets text change its type, and it needs no reference."""
    draft = Draft(replace(pair, reference=None, reference_problem=None), criteria, forgiven)
    if pair.baseline and pair.candidate and not pair.errors:
        draft.error = None  # A rule's rescale is for the numbers among its rows.
        if pair.baseline.dtype != pair.candidate.dtype and Broken("dtype") not in draft.faults:
            draft.faults += (Broken("dtype"),)
    return draft


def differences(old: Tensor, new: Tensor) -> tuple[int, list[tuple[int, Cell, Cell]]]:
    """How many elements of two tensors of one shape differ, and the first few with their places."""
    count, places = 0, list[tuple[int, Cell, Cell]]()
    sides = (side.values.blocks(0, side.size, _BLOCK) for side in (old, new))
    for before, after, first in zip(*sides, range(0, old.size, _BLOCK), strict=True):
        unequal = np.flatnonzero(before != after)
        count += unequal.size
        shown = unequal[: _MOST_SHOWN - len(places)].tolist()
        places += [(first + at, before.item(at), after.item(at)) for at in shown]
    old.values.verify()
    new.values.verify()
    return count, places


def _sort_cells(old: Cells, new: Cells) -> tuple[list[int], list[int]]:
    """The places that go by the limits, and those that differ where nothing may."""
    fractions: list[int] = []
    wrong: list[int] = []
    for at, (before, after) in enumerate(zip(old.items, new.items, strict=False)):
        if old.slots and new.slots and old.slots[at] != new.slots[at]:
            return fractions, [*wrong, at]  # What follows is out of step.
        if _is_number(before) and _is_number(after):
            if _go_by_limits(before, after):
                fractions.append(at)
            elif before != after:
                wrong.append(at)
        elif type(before) is not type(after) or before != after:
            wrong.append(at)
    return fractions, [*wrong, *range(*sorted((len(old.items), len(new.items))))]


def _is_number(cell: Cell) -> bool:
    return type(cell) is int or type(cell) is float


def _go_by_limits(before: Cell, after: Cell) -> bool:
    """Two whole numbers, of which one is written as such, count or name something."""
    if isinstance(before, int) or isinstance(after, int):
        whole, other = (before, after) if isinstance(before, int) else (after, before)
        fits = isinstance(whole, int) and abs(whole) < 2**53
        return fits and isinstance(other, float) and not other.is_integer()
    return True


def _floats(cells: Cells, places: Sequence[int]) -> Tensor:
    return Tensor.from_array(np.array([cells.items[at] for at in places], float))


def _cell_change(old: Cells, new: Cells, at: int) -> str:
    sides = [("baseline", old), ("candidate", new)]
    present = [(name, side) for name, side in sides if at < len(side.items)]
    if len(present) == 2 and old.slots and new.slots and old.slots[at] != new.slots[at]:
        present = [present[old.slots[at] > new.slots[at]]]
    name, side = present[-1]
    place = side.place(at)
    if len(present) == 1:
        return f"at {place}: only the {name} has {_shown(side.items[at], 0)}"
    return _change(f"at {place}", old.items[at], new.items[at])


def _index(at: int, shape: tuple[int, ...]) -> str:
    return f"at {[int(each) for each in np.unravel_index(at, shape)]}" if shape else "its text"


def _change(place: str, before: Cell, after: Cell) -> str:
    shared = 0
    if isinstance(before, str) and isinstance(after, str):
        shared = len(os.path.commonprefix([before, after]))  # noqa: RUF071  These are no paths.
    return f"{place}: baseline {_shown(before, shared)}, candidate {_shown(after, shared)}"


def _shown(cell: Cell, around: int) -> str:
    """A long string is cut down to the part around one character."""
    if not isinstance(cell, str):
        return "nothing" if cell is None else str(cell).lower()
    start, stop = max(around - _BEFORE, 0), around + _AFTER
    return f"{'...' if start else ''}{cell[start:stop]!r}{'...' if cell[stop:] else ''}"
