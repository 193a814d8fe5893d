"""Guessing, row by row, what would pair the rows that did not pair. The values check each guess."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from twinrun.base.ordering import natural_key
from twinrun.comparison.mapping.views import combine
from twinrun.comparison.pairing import Pair
from twinrun.contract.maps import Join, Side
from twinrun.tensors.dtypes import STRING, Array
from twinrun.tensors.tensor import Tensor

AGREES = 0.1
"""In relative L2. Quantised values are closer than this, and unrelated ones are about 1.4 apart."""
_SAMPLE = 1024
_HEAD = 32
_MOST_ORDERS = 24
_MOST_SEARCHED = 2000
"""Rows that are matched by value alone, which takes time as their square."""
_NUMBER = re.compile("[0-9]+")
OPPOSITE: dict[Side, Side] = {"baseline": "candidate", "candidate": "baseline"}


class Guess(NamedTuple):
    side: Side
    parts: tuple[Tensor, ...]
    target: Tensor
    """The row of the other side that the parts would pair with."""
    join: Join | None = None
    permute: tuple[int, ...] | None = None
    distance: float = math.inf
    fused: bool = False
    """The parts are different rows of one file, not one row of each rank."""


def guess_all(pairs: Sequence[Pair]) -> list[Guess]:
    pairs = [p for p in pairs if all(t.dtype != STRING for t in (p.baseline, p.candidate) if t)]
    left: dict[Side, dict[str, Tensor]] = {
        "baseline": {p.name: p.baseline for p in pairs if p.baseline and not p.candidate},
        "candidate": {p.name: p.candidate for p in pairs if p.candidate and not p.baseline},
    }
    guesses: list[Guess] = []

    def keep(found: Iterable[Guess | None]) -> None:
        for guess in filter(None, found):
            own, other = left[guess.side], left[OPPOSITE[guess.side]]
            if guess.target.name in other and all(part.name in own for part in guess.parts):
                guesses.append(guess)
                del other[guess.target.name]
                for part in guess.parts:
                    del own[part.name]

    def rows(side: Side) -> tuple[list[Tensor], list[Tensor]]:
        return list(left[side].values()), list(left[OPPOSITE[side]].values())

    for side in ("candidate", "baseline"):
        keep(_ranks(side, *rows(side)))
    keep(_by_name(*rows("candidate")))
    if all(len(tensors) <= _MOST_SEARCHED for tensors in left.values()):
        keep(_by_value(*rows("candidate")))
        for side in OPPOSITE:
            keep(_fused(side, *rows(side)))
        keep(_last_ones(*rows("candidate")))
    both = [(p.candidate, p.baseline) for p in pairs if p.baseline and p.candidate]
    if guesses or any(new.shape != old.shape for new, old in both):
        moved = (_best("candidate", (new,), old, [None]) for new, old in both if len(new.shape) > 1)
        guesses += [guess for guess in moved if guess and guess.permute]
    return guesses


def _ranks(side: Side, rows: Sequence[Tensor], targets: Sequence[Tensor]) -> Iterator[Guess | None]:
    """Rows whose names differ in one number, and that have one row opposite."""
    namesakes = _Namesakes(targets)
    groups: dict[tuple[str, str, str], list[Tensor]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: natural_key(row.name)):
        for number in _NUMBER.finditer(row.stem):
            groups[row.stem[: number.start()], row.stem[number.end() :], row.key].append(row)
    for (before, after, _), parts in groups.items():
        found = namesakes.closest(parts[0], before + after) if len(parts) > 1 else None
        if found and not re.fullmatch(f"{re.escape(before)}[0-9]+{re.escape(after)}", found.stem):
            yield _best(side, tuple(parts), found, ["same", "sum", *range(len(found.shape))])


def _by_name(rows: Sequence[Tensor], targets: Sequence[Tensor]) -> Iterator[Guess | None]:
    namesakes = _Namesakes(targets)
    for row in rows:
        if target := namesakes.closest(row, row.stem):
            yield _best("candidate", (row,), target, [None])


class _Namesakes:
    """Finds the row whose key is the same as another's, or the same but for a prefix."""

    def __init__(self, rows: Sequence[Tensor]) -> None:
        self._whole: dict[str, list[Tensor]] = defaultdict(list)
        self._ending: dict[str, list[Tensor]] = defaultdict(list)
        for row in rows:
            self._whole[row.key].append(row)
            for ending in _endings(row.key):
                self._ending[ending].append(row)

    def closest(self, row: Tensor, stem: str) -> Tensor | None:
        shorter = (self._whole.get(ending) for ending in _endings(row.key))
        found = self._whole.get(row.key) or next(filter(None, shorter), self._ending.get(row.key))
        if found and len(found) > 1:
            found = [each for each in found if _NUMBER.findall(each.stem) == _NUMBER.findall(stem)]
        if not found or len(found) > _MOST_ORDERS:
            return None
        return max(found, key=lambda each: len(found) == 1 or _likeness(each.stem, stem))


def _endings(key: str) -> Iterator[str]:
    return (key[dot.end() :] for dot in re.finditer("[./]", key))


def _likeness(left: str, right: str) -> float:
    return SequenceMatcher(None, left, right).ratio()


def _by_value(rows: Sequence[Tensor], targets: Sequence[Tensor]) -> Iterator[Guess]:
    """Rows under unrelated names, as after a conversion, which may also transpose matrices."""
    starts: dict[tuple[int, ...], list[tuple[Tensor, Array]]] = defaultdict(list)
    shapes = {row.shape for row in rows if row.size > 1}
    for target in targets:
        if target.shape in shapes:
            starts[target.shape].append((target, _read(target, 0, _HEAD)))
        if len(target.shape) == 2 and target.shape[::-1] in shapes:
            starts[target.shape[::-1]].append((target, _transposed_head(target)))
    heads = {shape: np.array([head for _, head in found]) for shape, found in starts.items()}
    for row in rows:
        if row.shape not in heads:
            continue
        distances = _distance(heads[row.shape], _read(row, 0, _HEAD))
        # Norm weights lie close to each other, so take the nearest; of equals, go by the name.
        nearest = [starts[row.shape][at][0] for at in np.flatnonzero(distances == distances.min())]
        alike = [target for target in nearest if _layer(target) == _layer(row)]
        if distances.min() < AGREES and len(nearest := alike or nearest) <= _MOST_ORDERS:
            target = max(nearest, key=lambda each: _likeness(each.name, row.name))
            if (guess := _best("candidate", (row,), target, [None])) and guess.distance < AGREES:
                yield guess


def _transposed_head(matrix: Tensor) -> Array:
    width = matrix.shape[1]
    rows = matrix.values.blocks(0, min(_HEAD * width, matrix.size), width)
    return _finite(np.stack([row[:_HEAD].copy() for row in rows]).T.ravel()[:_HEAD])


def _last_ones(rows: Sequence[Tensor], targets: Sequence[Tensor]) -> Iterator[Guess | None]:
    """A row that a conversion got wrong, or reordered: the last of its size in its layer."""
    slots: dict[object, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((rows, targets)):
        for tensor in tensors:
            slots[_layer(tensor), *sorted(tensor.shape)][side].append(tensor)
    for own, other in slots.values():
        if len(own) == len(other) == 1:
            yield _best("candidate", (own[0],), other[0], [None])


def _layer(tensor: Tensor) -> str:
    return number[0] if (number := _NUMBER.search(tensor.key)) else ""


def _fused(side: Side, rows: Sequence[Tensor], wholes: Sequence[Tensor]) -> Iterator[Guess]:
    """Rows that lie one after another, along some axis, in a row of the other side."""
    heads = {row.name: _read(row, 0, _HEAD) for row in rows}
    for whole in wholes:
        near = [row for row in rows if _layer(row) == _layer(whole)]
        for axis in range(len(whole.shape)):
            across = _without(whole.shape, axis)
            unused = [r for r in near if r.size and len(r.shape) == len(whole.shape)]
            unused = [row for row in unused if _without(row.shape, axis) == across]
            inner, filled, parts = math.prod(whole.shape[axis + 1 :]), 0, []
            while unused and filled < whole.shape[axis]:
                there = _read(whole, filled * inner, _HEAD)
                runs = (min(row.shape[axis] * inner, there.size) for row in unused)
                far = [
                    _distance(there[:n], heads[r.name][:n])
                    for r, n in zip(unused, runs, strict=True)
                ]
                parts.append(unused.pop(int(np.argmin(far))))
                filled += parts[-1].shape[axis]
            guess = _best(side, tuple(parts), whole, [axis]) if len(parts) > 1 else None
            if guess and guess.distance < AGREES:
                yield guess._replace(fused=True)


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _best(
    side: Side, parts: tuple[Tensor, ...], target: Tensor, joins: Sequence[Join | None]
) -> Guess | None:
    """Of the joins and permutations that give the target's shape, the nearest in value."""
    best, wanted = None, None
    for how in joins:
        try:
            shape = combine(parts, how, None).shape
        except ValueError:
            continue
        for order in _orders(shape, target.shape):
            wanted = _sample(target) if wanted is None else wanted
            views = parts if how == "same" else [combine(parts, how, order)]
            if how == "same" and (order or any(part.shape != shape for part in parts)):
                continue
            distance = max(float(_distance(wanted, _sample(view))) for view in views)
            if best is None or distance < best.distance:
                best = Guess(side, parts, target, how, order, distance)
            if order is None and distance < AGREES:
                break
    # Any square matrix has the shape of its transpose, so only the values can call for one.
    if best and best.permute and best.distance >= AGREES and parts[0].shape == target.shape:
        return best._replace(permute=None)
    return best


def _orders(shape: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[int, ...] | None]:
    if shape == wanted:
        yield None
    if sorted(shape) == sorted(wanted) and len(shape) <= 6:
        orders = itertools.islice(itertools.permutations(range(len(shape))), 1, None)
        fitting = (order for order in orders if tuple(shape[a] for a in order) == wanted)
        yield from itertools.islice(fitting, _MOST_ORDERS)


def _sample(tensor: Tensor) -> Array:
    """The first values. A row that is short enough also gives its middle and its end."""
    if tensor.size <= 3 * _SAMPLE or tensor.size > 1 << 22:
        return _read(tensor, 0, 3 * _SAMPLE)
    starts = (0, tensor.size // 2 - _SAMPLE // 2, tensor.size - _SAMPLE)
    return np.concatenate([_read(tensor, start, _SAMPLE) for start in starts])


def _read(tensor: Tensor, start: int, count: int) -> Array:
    blocks = tensor.values.blocks(start, min(start + count, tensor.size), count)
    return _finite(next(blocks, np.empty(0)))


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.real.astype(np.float64), posinf=0, neginf=0)


def _distance(wanted: Array, found: Array) -> Array:
    """Relative L2 along the last axis."""
    with np.errstate(all="ignore"):
        error, norm = np.linalg.norm(wanted - found, axis=-1), np.linalg.norm(wanted, axis=-1)
        return np.where(error == 0, 0.0, np.nan_to_num(error / norm, nan=np.inf, posinf=1e300))
