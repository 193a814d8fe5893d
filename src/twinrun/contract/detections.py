"""The contract's `[detections]` table."""

from typing import Literal

from twinrun.contract.table import Share, Table


class DetectionRule(Table, frozen=True):
    boxes: str
    box_format: Literal["cxcywh", "xyxy", "xywh"]
    logits: str | None = None
    activation: Literal["sigmoid", "softmax"] | None = None
    scores: str | None = None
    classes: str | None = None
    min_score: Share = 0.5
    min_iou: Share = 0.9
    max_score_delta: Share = 0.05
    gate: bool = True

    def __post_init__(self) -> None:
        if self.logits is None and (self.scores is None or self.classes is None):
            raise ValueError("name the logits, or both the scores and the classes")
        if self.logits is not None and (self.scores is not None or self.classes is not None):
            raise ValueError("name the logits or the scores and classes, not both")
        if self.logits is not None and self.activation is None:
            raise ValueError('logits need activation = "sigmoid" or "softmax"')
