"""Pairing the rows of two detectors' outputs for one image, at the least total cost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges.detections.masks import InstanceMasks
from twinrun.contract.detections import DetectionRule
from twinrun.report.detections import Detection
from twinrun.tensors.dtypes import Array

_ROWS_ASSIGNED = 1_000
_MOST_ROWS = 5_000
_LAZY_ROUNDS = 5
_PLAINLY_THE_SAME = 0.1
_COSTS_AT_ONCE = 1 << 16
_FARTHEST_EDGE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Predictions:
    """Every row of one image, confident or not."""

    corners: Array
    scores: Array
    classes: Array
    probabilities: Array | None = None
    """Rows by classes, where the model gives logits."""
    suppressed: Array | None = None
    """Of a dense head, the rows that are no objects of their own."""
    masks: InstanceMasks | None = None
    coefficients: Array | None = None

    def confident(self, rule: DetectionRule) -> Array:
        sure = self.scores >= rule.min_score
        return sure if self.suppressed is None else sure & ~self.suppressed

    def mask(self, row: int) -> Array:
        assert self.masks
        assert self.coefficients is not None
        return self.masks.of_row(row, self.coefficients[row], self.corners[row])

    def detection(self, row: int, class_id: int | None = None) -> Detection:
        """The row as its likeliest class, or as the class given."""
        score = self.scores[row]
        if class_id is None or self.probabilities is None:
            class_id = int(self.classes[row])
        else:
            score = self.probabilities[row, class_id]
        return Detection(row, class_id, float(score), tuple(self.corners[row].tolist()))


def assign(old: Predictions, new: Predictions, rule: DetectionRule) -> tuple[Array, Array]:
    """The rows of each side, in pairs, with the least total of 1 - IoU and class distance.

    The class distance is the largest difference in any class's probability. Unconfident rows
    take part: filtering first would turn an object that slips under the floor into a lost one.
    """
    rows, columns = _contenders(old, rule), _contenders(new, rule)
    rows = rows[np.argsort(old.corners[rows, 0], kind="stable")]  # See _box_costs.
    partners = np.full(len(old.scores), -1)
    if min(len(rows), len(columns)) > _ROWS_ASSIGNED:
        left, right = _plain_pairs(old, new, rows, columns)
        partners[rows[left]] = columns[right]
        rows, columns = np.delete(rows, left), np.delete(columns, right)
    cost = np.empty((len(rows), len(columns)), order="F" if len(rows) > len(columns) else "C")
    if old.probabilities is None or new.probabilities is None:
        for band, box_cost in _box_costs(old, new, rows, columns):
            cost[band] = box_cost + _class_distance(old, new, rows[band, None], columns)
        left, right = _cheapest(cost)
    else:
        left, right = _cheapest_lazily(old, new, rows, columns, cost)
    partners[rows[left]] = columns[right]
    paired = np.flatnonzero(partners >= 0)
    return paired, partners[paired]


def _plain_pairs(
    old: Predictions, new: Predictions, rows: Array, columns: Array
) -> tuple[Array, Array]:
    """Rows whose nearest box is all but the same object, and is no other row's.

    They leave first, since the costs of every pair of thousands of rows fill hundreds of MiB.
    """
    bands = _box_costs(old, new, rows, columns)
    nearest = np.concatenate([cost.argmin(axis=1) for _, cost in bands])
    close = np.flatnonzero(_pair_costs(old, new, rows, columns[nearest]) < _PLAINLY_THE_SAME)
    alone = close[np.bincount(nearest[close])[nearest[close]] == 1]
    return alone, nearest[alone]


def _pair_costs(old: Predictions, new: Predictions, rows: Array, columns: Array) -> Array:
    """Of each row with the column in its place."""
    boxes = _box_cost(old.corners[rows], new.corners[columns], rows == columns)
    return np.asarray(_class_distance(old, new, rows, columns) + boxes)


def _class_distance(old: Predictions, new: Predictions, rows: Array, columns: Array) -> Array:
    if old.probabilities is not None and new.probabilities is not None:
        return np.asarray(np.abs(old.probabilities[rows] - new.probabilities[columns]).max(axis=-1))
    before, after = old.scores[rows], new.scores[columns]
    same_class = old.classes[rows] == new.classes[columns]
    return np.where(same_class, np.abs(before - after), np.maximum(np.abs(before), np.abs(after)))


def _box_costs(
    old: Predictions, new: Predictions, rows: Array, columns: Array
) -> Iterator[tuple[slice, Array]]:
    """1 - IoU, a band of rows at a time, so that only the whole cost is ever large.

    With `rows` from left to right, a band is a narrow strip that few columns reach into.
    """
    others = new.corners[columns]
    lefts, rights = others[:, ::2].min(axis=1), others[:, ::2].max(axis=1)
    step = max(_COSTS_AT_ONCE // (len(columns) or 1), 1)
    for first in range(0, len(rows), step):
        band = rows[first : first + step, None]
        edges = old.corners[band][..., ::2]
        near = np.flatnonzero((lefts <= edges.max()) & (rights >= edges.min()))
        cost = np.ones((len(band), len(columns)))
        cost[:, near] = _box_cost(old.corners[band], others[None, near], band == columns[near])
        yield slice(first, first + step), cost


def _box_cost(first: Array, second: Array, in_place: Array) -> Array:
    """Among equal rows, such as padding, those that stayed in place belong together."""
    cost = 1 - iou(first, second)
    cost[in_place & (cost < 1)] -= 1e-9
    return cost


def _contenders(side: Predictions, rule: DetectionRule) -> Array:
    """All rows; of a dense head's many thousands, the best, with every one that could pass."""
    if side.suppressed is not None:
        return np.flatnonzero(~side.suppressed)
    count = max(in_reach(side, rule), _ROWS_ASSIGNED)
    return np.sort(np.argsort(-side.scores, kind="stable")[:count])


def in_reach(side: Predictions, rule: DetectionRule) -> int:
    """How many rows score high enough to be the partner of a confident one."""
    count = int(np.count_nonzero(side.scores >= rule.min_score - rule.max_score_delta))
    if count > _MOST_ROWS:
        raise UnreadableError(
            f"{count:,} rows score near min_score {rule.min_score:g} or above, and at most "
            f"{_MOST_ROWS:,} can be matched. Check the activation, or raise min_score."
        )
    return count


def _cheapest(cost: Array) -> tuple[Array, Array]:
    if cost.size and len(np.unique(nearest := cost.argmin(axis=1))) == len(cost):
        return np.arange(len(cost)), nearest  # Every row has its first choice.
    from scipy.optimize import linear_sum_assignment

    if cost.flags.c_contiguous:
        rows, columns = linear_sum_assignment(cost)
    else:  # Given more rows than columns, SciPy would transpose a copy.
        columns, rows = linear_sum_assignment(cost.T)
    return rows, columns


def _cheapest_lazily(
    old: Predictions, new: Predictions, rows: Array, columns: Array, cost: Array
) -> tuple[Array, Array]:
    """The cheapest pairing, mostly without comparing every class of every pair of rows.

    Each pair's cost starts as a lower bound, from one class, and is made exact once the pair is
    chosen. When all the chosen costs are exact, no other pairing can be cheaper.
    """
    assert old.probabilities is not None
    assert new.probabilities is not None
    first, second = old.probabilities[rows], new.probabilities[columns]
    by_class = np.ascontiguousarray(second.T)
    for band, box_cost in _box_costs(old, new, rows, columns):
        bound = by_class[first[band].argmax(axis=1)] - first[band].max(axis=1, keepdims=True)
        np.add(np.abs(bound), box_cost, out=cost[band])
    for _ in range(_LAZY_ROUNDS):
        left, right = _cheapest(cost)
        exact = _pair_costs(old, new, rows[left], columns[right])
        if np.array_equal(exact, cost[left, right]):
            return left, right
        cost[left, right] = exact
    from scipy.spatial.distance import cdist

    for band, box_cost in _box_costs(old, new, rows, columns):
        np.add(cdist(first[band], second, "chebyshev"), box_cost, out=cost[band])
    return _cheapest(cost)


def corners_of(boxes: Array, box_format: str | None) -> Array:
    boxes = boxes.clip(-_FARTHEST_EDGE, _FARTHEST_EDGE)  # So that areas stay finite.
    first, second = boxes[:, :2], boxes[:, 2:]
    if box_format == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, first + second]) if box_format == "xywh" else boxes


def iou(first: Array, second: Array) -> Array:
    """Intersection over union of corner boxes, broadcast. Equal boxes give 1, even empty ones."""
    a, b = (np.ascontiguousarray(np.moveaxis(boxes, -1, 0)) for boxes in (first, second))
    shared = _overlap(a[0], a[2], b[0], b[2])
    shared *= _overlap(a[1], a[3], b[1], b[3])
    union = _area(a) + _area(b)
    union -= shared
    if (empty := union <= 0).any():
        shared[empty], union[empty] = np.all(first == second, axis=-1)[empty], 1
    shared /= union
    return shared


def _overlap(start: Array, end: Array, other_start: Array, other_end: Array) -> Array:
    length: Array = np.minimum(end, other_end)
    length -= np.maximum(start, other_start)
    np.maximum(length, 0, out=length)
    return length


def _area(edges: Array) -> Array:
    return np.asarray(np.maximum(edges[2] - edges[0], 0) * np.maximum(edges[3] - edges[1], 0))
