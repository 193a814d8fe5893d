"""Pairing the rows of two detectors' outputs for one image, and naming what became of each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinrun.contract import DetectionRule
from twinrun.dtypes import Array
from twinrun.errors import UnreadableError
from twinrun.report.detections import Detection, ObjectMatch, Outcome

_SAME_PLACE_IOU = 0.5
_NO_SCORE = 0.01
_ROWS_ASSIGNED = 1_000
_MOST_ROWS = 5_000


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

    Unconfident rows take part: filtering first would turn an object that slips just under the
    floor into a lost one.
    """
    from scipy.optimize import linear_sum_assignment

    rows, columns = _contenders(old, rule), _contenders(new, rule)
    cost = _class_distance(old, rows, new, columns)
    cost += 1 - iou(old.corners[rows, None], new.corners[None, columns])
    # Among equal rows, such as padding, those that stayed in place belong together.
    cost -= 1e-9 * (rows[:, None] == columns)
    chosen_rows, chosen_columns = linear_sum_assignment(cost)
    return rows[chosen_rows], columns[chosen_columns]


def _contenders(side: Predictions, rule: DetectionRule) -> Array:
    """All rows; of a dense head's many thousands, the best, with every one that could pass."""
    in_reach = int(np.count_nonzero(side.scores >= rule.min_score - rule.max_score_delta))
    if in_reach > _MOST_ROWS:
        raise UnreadableError(
            f"{in_reach:,} rows score near min_score {rule.min_score:g} or above, and at most "
            f"{_MOST_ROWS:,} can be matched. Check the activation, or raise min_score."
        )
    return np.sort(np.argsort(-side.scores, kind="stable")[: max(in_reach, _ROWS_ASSIGNED)])


def _class_distance(old: Predictions, rows: Array, new: Predictions, columns: Array) -> Array:
    """The largest difference in any class's probability, for every pair of rows."""
    from scipy.spatial.distance import cdist

    if old.probabilities is not None and new.probabilities is not None:
        return np.asarray(cdist(old.probabilities[rows], new.probabilities[columns], "chebyshev"))
    before, after = old.scores[rows, None], new.scores[None, columns]
    same_class = old.classes[rows, None] == new.classes[None, columns]
    return np.where(same_class, np.abs(before - after), np.maximum(np.abs(before), np.abs(after)))


def iou(first: Array, second: Array) -> Array:
    """Intersection over union of corner boxes, broadcast. Equal boxes give 1, even empty ones."""
    a, b = np.moveaxis(first, -1, 0), np.moveaxis(second, -1, 0)
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared = width * height
    union = _area(a) + _area(b) - shared
    equal = (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2]) & (a[3] == b[3])
    return np.where(equal, 1.0, shared / np.where(union > 0, union, 1))


def _area(edges: Array) -> Array:
    return np.asarray(np.maximum(edges[2] - edges[0], 0) * np.maximum(edges[3] - edges[1], 0))


def outcomes(
    old: Predictions, new: Predictions, rows: Array, columns: Array, rule: DetectionRule
) -> list[ObjectMatch]:
    """What became of every object that either side is confident of."""
    sure_before, sure_after = old.scores >= rule.min_score, new.scores >= rule.min_score
    judged = sure_before[rows] | sure_after[columns]
    rows, columns = rows[judged], columns[judged]
    overlaps = iou(old.corners[rows], new.corners[columns]).tolist()
    found = []
    for row, column, overlap in zip(rows.tolist(), columns.tolist(), overlaps, strict=True):
        if overlap < min(_SAME_PLACE_IOU, rule.min_iou):
            continue
        sure_before[row] = sure_after[column] = False
        before, after = old.detection(row), new.detection(column)
        found.append(ObjectMatch(_outcome(before, after, overlap, rule), before, after, overlap))
        if not found[-1].failed:
            found += _further_classes(old, new, row, column, overlap, rule)
    lost, gained = np.flatnonzero(sure_before).tolist(), np.flatnonzero(sure_after).tolist()
    found += [ObjectMatch("lost", old.detection(row), None) for row in lost]
    found += [ObjectMatch("gained", None, new.detection(row)) for row in gained]
    return found


def _outcome(before: Detection, after: Detection, overlap: float, rule: DetectionRule) -> Outcome:
    low, high = sorted((before.score, after.score))
    score_holds = high - low <= rule.max_score_delta
    if not score_holds and low < min(_NO_SCORE, rule.min_score):
        # The box is still there, but nothing is seen in it, so its class means nothing.
        return "lost" if after.score < before.score else "gained"
    if before.class_id != after.class_id:
        return "class_changed"
    if not score_holds or overlap < rule.min_iou:
        return "drifted"
    return "borderline" if low < rule.min_score else "matched"


def _further_classes(
    old: Predictions, new: Predictions, row: int, column: int, overlap: float, rule: DetectionRule
) -> Iterator[ObjectMatch]:
    """One box can be confident of several classes. Those after the likeliest must hold too."""
    if old.probabilities is None or new.probabilities is None:
        return
    highest = np.maximum(old.probabilities[row], new.probabilities[column])
    for class_id in np.flatnonzero(highest >= rule.min_score).tolist():
        before, after = old.detection(row, class_id), new.detection(column, class_id)
        match = ObjectMatch(_outcome(before, after, overlap, rule), before, after, overlap)
        if match.failed:
            yield match
