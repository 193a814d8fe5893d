"""The contract's `[detections]` table."""

from typing import Literal

from twinrun.contract.table import ContractTable, Share

MIN_IOU, MAX_SCORE_DELTA = 0.9, 0.05
_SEPARATE_KEYS = ("boxes", "box_format", "logits", "activation", "scores", "classes")


class DetectionRule(ContractTable, frozen=True):
    boxes: str | None = None
    box_format: Literal["cxcywh", "xyxy", "xywh"] | None = None
    logits: str | None = None
    activation: Literal["sigmoid", "softmax"] | None = None
    scores: str | None = None
    classes: str | None = None
    min_score: Share = 0.5
    min_iou: Share = MIN_IOU
    max_score_delta: Share = MAX_SCORE_DELTA
    gate: bool = True
    background: Literal["first", "last"] | None = None
    """The class that means no object, under softmax. None is the last."""
    packed: str | None = None
    packed_format: Literal["yolov8", "yolov5", "rows"] | None = None
    masks: str | None = None

    def __post_init__(self) -> None:
        if self.packed is None and self.packed_format is None:
            self._check_separate_outputs()
        elif self.packed is None or self.packed_format is None:
            raise ValueError('packed goes with packed_format = "yolov8", "yolov5" or "rows"')
        elif surplus := [key for key in _SEPARATE_KEYS if getattr(self, key) is not None]:
            raise ValueError(f"a packed output holds it all; remove {', '.join(surplus)}")
        if self.background and self.activation != "softmax":
            raise ValueError('background goes with activation = "softmax"')
        if self.masks in self.tables:
            raise ValueError("masks must be an output of its own")

    def _check_separate_outputs(self) -> None:
        if self.boxes is None:
            raise ValueError("name the boxes, or a packed output")
        if self.box_format is None:
            raise ValueError('boxes need box_format = "cxcywh", "xyxy" or "xywh"')
        if self.logits is None and (self.scores is None or self.classes is None):
            raise ValueError("name the logits, or both the scores and the classes")
        if self.logits is not None and (self.scores is not None or self.classes is not None):
            raise ValueError("name the logits or the scores and classes, not both")
        if self.logits is not None and self.activation is None:
            raise ValueError('logits need activation = "sigmoid" or "softmax"')

    @property
    def tables(self) -> list[str]:
        """The outputs that hold boxes, scores and classes. The one with the boxes is first."""
        named = (self.packed, self.boxes, self.logits, self.scores, self.classes)
        return [name for name in named if name is not None]

    @property
    def outputs(self) -> list[str]:
        return self.tables if self.masks is None else [*self.tables, self.masks]
