"""The YOLO family's one output, which holds a box and its scores for every anchor."""

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.comparison.judges.detections.matching import Predictions, corners_of, in_reach, iou
from twinrun.contract.detections import DetectionRule
from twinrun.tensors.dtypes import Array

_LAYOUTS = {
    "yolov8": "[images, 4 + classes, anchors]",
    "yolov5": "[images, anchors, 5 + classes]",
    "rows": "[images, rows, 6]",
}
_SUPPRESSION_IOU = {"yolov8": 0.7, "yolov5": 0.45}
"""What each family's own tools suppress at."""
_MOST_COLUMNS = 300
"""An axis that is longer than this, and than the other, holds the anchors wherever it lies."""
_SCORE_SLACK = 0.01
"""A dequantised score can lie just outside [0, 1]."""


def is_transposed(shape: tuple[int, ...], rule: DetectionRule) -> bool:
    """Whether the anchors lie along the last axis."""
    if rule.packed_format == "yolov8":
        return shape[-2] <= max(shape[-1], _MOST_COLUMNS)
    return rule.packed_format == "yolov5" and shape[-1] > max(shape[-2], _MOST_COLUMNS)


def check_columns(shape: tuple[int, ...], columns: int, rule: DetectionRule) -> None:
    """`columns` leaves out the coefficients of masks."""
    least = 5 if rule.packed_format == "yolov8" else 6
    if columns < least or (rule.packed_format == "rows" and columns > least):
        raise UnreadableError(
            f"'{rule.packed}' has shape {list(shape)}, and {rule.packed_format} calls for "
            f"{_LAYOUTS[str(rule.packed_format)]}. Check packed_format and masks in [detections]."
        )


def unpacked(table: Array, rule: DetectionRule) -> Predictions:
    if rule.packed_format == "rows":
        return Predictions(corners_of(table[:, :4], "xyxy"), table[:, 4], table[:, 5])
    probabilities = table[:, 4:] if rule.packed_format == "yolov8" else table[:, 5:] * table[:, 4:5]
    corners = corners_of(table[:, :4], "cxcywh")
    scores, classes = probabilities.max(axis=1), probabilities.argmax(axis=1)
    return Predictions(corners, scores, classes, probabilities)


def check_scores(table: Array, rule: DetectionRule) -> None:
    scores = table[:, 4:5] if rule.packed_format == "rows" else table[:, 4:]
    if scores.size and not -_SCORE_SLACK <= scores.min() <= scores.max() <= 1 + _SCORE_SLACK:
        raise UnreadableError(
            f"read as {rule.packed_format}, the scores in '{rule.packed}' span "
            f"[{scores.min():.3g}, {scores.max():.3g}], not [0, 1]. Check packed_format in "
            "[detections]; for a segmentation head, name its prototypes as masks."
        )


def suppressed(found: Predictions, rule: DetectionRule) -> Array | None:
    """Marks each row that a better one of its class overlaps, and those too weak to matter."""
    if (most := _SUPPRESSION_IOU.get(str(rule.packed_format))) is None:
        return None
    hidden = np.ones(len(found.scores), bool)
    left = np.argsort(-found.scores, kind="stable")[: in_reach(found, rule)]
    while len(left):
        best, left = left[0], left[1:]
        hidden[best] = False
        overlaps = iou(found.corners[best, None], found.corners[left])
        left = left[(overlaps <= most) | (found.classes[left] != found.classes[best])]
    return hidden
