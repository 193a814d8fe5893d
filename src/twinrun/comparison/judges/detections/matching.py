"""Pairing the rows of two detectors' outputs for one image, at the least total cost."""

from dataclasses import dataclass

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.contract.detections import DetectionRule
from twinrun.report.detections import Detection
from twinrun.tensors.dtypes import Array

_ROWS_ASSIGNED = 1_000
_MOST_ROWS = 5_000
_LAZY_ROUNDS = 5


@dataclass(frozen=True)
class Predictions:
    """Every row of one image, confident or not."""

    corners: Array
    scores: Array
    classes: Array
    probabilities: Array | None = None
    """Rows by classes, where the model gives logits."""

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
    cost = 1 - iou(old.corners[rows, None], new.corners[None, columns])
    # Among equal rows, such as padding, those that stayed in place belong together.
    cost[np.intersect1d(rows, columns, assume_unique=True, return_indices=True)[1:]] -= 1e-9
    if old.probabilities is not None and new.probabilities is not None:
        chosen = _cheapest_lazily(cost, old.probabilities[rows], new.probabilities[columns])
    else:
        before, after = old.scores[rows, None], new.scores[None, columns]
        same_class = old.classes[rows, None] == new.classes[None, columns]
        apart = np.maximum(np.abs(before), np.abs(after))
        chosen = _cheapest(cost + np.where(same_class, np.abs(before - after), apart))
    return rows[chosen[0]], columns[chosen[1]]


def _contenders(side: Predictions, rule: DetectionRule) -> Array:
    """All rows; of a dense head's many thousands, the best, with every one that could pass."""
    in_reach = int(np.count_nonzero(side.scores >= rule.min_score - rule.max_score_delta))
    if in_reach > _MOST_ROWS:
        raise UnreadableError(
            f"{in_reach:,} rows score near min_score {rule.min_score:g} or above, and at most "
            f"{_MOST_ROWS:,} can be matched. Check the activation, or raise min_score."
        )
    return np.sort(np.argsort(-side.scores, kind="stable")[: max(in_reach, _ROWS_ASSIGNED)])


def _cheapest(cost: Array) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment

    if cost.size and len(np.unique(nearest := cost.argmin(axis=1))) == len(cost):
        return np.arange(len(cost)), nearest  # Every row has its first choice.
    rows, columns = linear_sum_assignment(cost)
    return rows, columns


def _cheapest_lazily(box_cost: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """The cheapest pairing, mostly without comparing every class of every pair of rows.

    Each pair's cost starts as a lower bound, from one class, and is made exact once the pair is
    chosen. When all the chosen costs are exact, no other pairing can be cheaper.
    """
    from scipy.spatial.distance import cdist

    cost = np.ascontiguousarray(second.T)[first.argmax(axis=1)]
    cost -= first.max(axis=1, keepdims=True)
    np.abs(cost, out=cost)
    cost += box_cost
    for _ in range(_LAZY_ROUNDS):
        rows, columns = _cheapest(cost)
        exact = np.abs(first[rows] - second[columns]).max(axis=1) + box_cost[rows, columns]
        if np.array_equal(exact, cost[rows, columns]):
            return rows, columns
        cost[rows, columns] = exact
    return _cheapest(box_cost + cdist(first, second, "chebyshev"))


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
