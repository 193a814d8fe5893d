"""Naming what became of each object, once the rows of the two sides are paired."""

from collections.abc import Iterator

import numpy as np

from twinrun.comparison.judges.detections.matching import Predictions, iou
from twinrun.contract.detections import DetectionRule
from twinrun.report.detections import Detection, ObjectMatch, Outcome
from twinrun.tensors.dtypes import Array

_SAME_PLACE_IOU = 0.5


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
    if before.class_id != after.class_id:
        return "class_changed"
    if high - low > rule.max_score_delta or overlap < rule.min_iou:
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
