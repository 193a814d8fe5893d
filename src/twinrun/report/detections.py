"""A detector's outputs, compared image by image as sets of objects."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from twinrun.report.verdict import Verdict, gravest

Outcome = Literal["matched", "borderline", "drifted", "class_changed", "lost", "gained"]
FAILING_OUTCOMES: tuple[Outcome, ...] = ("lost", "gained", "class_changed", "drifted")


class Detection(Struct, frozen=True, gc=False):
    row: int
    class_id: int
    score: float
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, whatever the `box_format`, in the model's own units."""


class ObjectMatch(Struct, frozen=True, gc=False):
    """An object that at least one side is confident of, and its partner on the other side."""

    outcome: Outcome
    baseline: Detection | None
    candidate: Detection | None
    iou: float | None = None
    mask_iou: float | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILING_OUTCOMES

    @property
    def score_delta(self) -> float | None:
        if self.baseline is None or self.candidate is None:
            return None
        return abs(self.candidate.score - self.baseline.score)

    @property
    def reordered(self) -> bool:
        rows = {side.row for side in (self.baseline, self.candidate) if side}
        return self.outcome == "matched" and len(rows) == 2


class FrameDetections(Struct, kw_only=True):
    """One image. The verdict and the counts are derived from the rest."""

    name: str
    verdict: Verdict | None = None
    """None under `gate = false`."""
    matched: int = 0
    reordered: int = 0
    """Those of `matched` that lie in another row."""
    drifted: int = 0
    lost: int = 0
    gained: int = 0
    class_changed: int = 0
    borderline: int = 0
    objects: list[ObjectMatch] = field(default_factory=list)
    exact_equal: bool = False
    max_abs: dict[str, float | None] = field(default_factory=dict)
    """The raw difference of each output, row by row; None where the numbers of rows differ."""
    rows_moved: int = 0
    """Rows, confident or not, whose partner lies in another row."""
    only_reordered: bool = False
    """The two sides hold exactly the same rows, in another order."""
    gate: bool = True
    widened: dict[str, float] = field(default_factory=dict)
    """The limits that the baseline's own error against a reference loosened."""
    fault: str | None = None
    """Why the image fails with no objects compared: a NaN, say, or an output on one side only."""
    error: str | None = None
    """Why the outputs could not be read as detections."""

    def __post_init__(self) -> None:
        count = Counter(match.outcome for match in self.objects)
        self.matched, self.borderline = count["matched"], count["borderline"]
        self.drifted, self.class_changed = count["drifted"], count["class_changed"]
        self.lost, self.gained = count["lost"], count["gained"]
        self.reordered = sum(match.reordered for match in self.objects)
        if self.fault or (self.gate and self.changed):
            self.verdict = "fail"
        elif self.error:
            self.verdict = "error"
        else:
            self.verdict = "pass" if self.gate else None

    @property
    def changed(self) -> bool:
        return any(match.failed for match in self.objects)


def detections_verdict(frames: Sequence[FrameDetections]) -> Verdict | None:
    """None when there is nothing to judge."""
    judged = [frame for frame in frames if frame.verdict]
    if not judged:
        return None
    # An empty image is fine, but a run of them says nothing about tensors that differ.
    blind = not any(f.objects for f in judged) and not all(f.exact_equal for f in judged)
    return gravest([*(frame.verdict for frame in judged), "inconclusive" if blind else None])
