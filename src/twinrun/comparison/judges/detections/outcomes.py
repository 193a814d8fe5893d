"""Naming what became of each object, once the rows of the two sides are paired."""

from collections.abc import Iterator

import numpy as np

from twinrun.comparison.judges.detections.masks import mask_iou
from twinrun.comparison.judges.detections.matching import Predictions, iou
from twinrun.contract.detections import DetectionRule
from twinrun.report.detections import ObjectMatch, Outcome
from twinrun.tensors.dtypes import Array

_SAME_PLACE_IOU = 0.5


def outcomes(
    old: Predictions, new: Predictions, rows: Array, columns: Array, rule: DetectionRule
) -> list[ObjectMatch]:
    """What became of every object that either side is confident of."""
    sure_before, sure_after = old.confident(rule), new.confident(rule)
    judged = sure_before[rows] | sure_after[columns]
    rows, columns = rows[judged], columns[judged]
    overlaps = iou(old.corners[rows], new.corners[columns]).tolist()
    found: list[ObjectMatch] = []
    for row, column, overlap in zip(rows.tolist(), columns.tolist(), overlaps, strict=True):
        if overlap >= min(_SAME_PLACE_IOU, rule.min_iou):
            sure_before[row] = sure_after[column] = False
            found += _matches(old, new, row, column, overlap, rule)
    lost, gained = np.flatnonzero(sure_before).tolist(), np.flatnonzero(sure_after).tolist()
    found += [ObjectMatch("lost", old.detection(row), None) for row in lost]
    found += [ObjectMatch("gained", None, new.detection(row)) for row in gained]
    if old.suppressed is None:
        return found
    return [kept for match in found if (kept := _despite_suppression(match, old, new, rule))]


def _matches(
    old: Predictions, new: Predictions, row: int, column: int, overlap: float, rule: DetectionRule
) -> Iterator[ObjectMatch]:
    """One box can be confident of several classes. Those after the likeliest must hold too."""
    masks = mask_iou(old.mask(row), new.mask(column)) if old.masks else None

    def match(class_id: int | None) -> ObjectMatch:
        before, after = old.detection(row, class_id), new.detection(column, class_id)
        low, high = sorted((before.score, after.score))
        least = overlap if masks is None else min(overlap, masks)
        outcome: Outcome = "borderline" if low < rule.min_score else "matched"
        if before.class_id != after.class_id:
            outcome = "class_changed"
        elif high - low > rule.max_score_delta or least < rule.min_iou:
            outcome = "drifted"
        return ObjectMatch(outcome, before, after, overlap, masks)

    yield (likeliest := match(None))
    if not likeliest.failed and old.probabilities is not None and new.probabilities is not None:
        highest = np.maximum(old.probabilities[row], new.probabilities[column])
        others = np.flatnonzero(highest >= rule.min_score).tolist()
        further = (match(each) for each in others if each != old.classes[row])
        yield from (each for each in further if each.failed)


def _despite_suppression(
    match: ObjectMatch, old: Predictions, new: Predictions, rule: DetectionRule
) -> ObjectMatch | None:
    """Rounding can change which of several anchors wins. That is harmless where each winner is
    still there on the other side, as an anchor that was suppressed."""
    if not match.failed:
        return match

    def twin(rows: Array, columns: Array) -> ObjectMatch | None:
        overlaps = iou(old.corners[rows], new.corners[columns])
        gaps = np.abs(old.scores[rows] - new.scores[columns])
        near = np.flatnonzero((overlaps >= rule.min_iou) & (gaps <= rule.max_score_delta))
        for at in near[np.argsort(1 - overlaps[near] + gaps[near])]:
            first, *more = _matches(
                old, new, int(rows[at]), int(columns[at]), float(overlaps[at]), rule
            )
            if not (first.failed or more):
                return first
        return None

    twins = []
    if match.baseline and match.baseline.score >= rule.min_score:
        columns = np.arange(len(new.scores))
        twins.append(twin(np.full_like(columns, match.baseline.row), columns))
    if match.candidate and match.candidate.score >= rule.min_score:
        rows = np.arange(len(old.scores))
        twins.append(twin(rows, np.full_like(rows, match.candidate.row)))
    if not all(twins):
        return match
    return twins[0] if match.baseline else None
