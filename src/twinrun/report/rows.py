"""One compared pair of tensors, and the count of them."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from twinrun.report.meanings import Meaning
from twinrun.report.noise import RowNoise
from twinrun.report.verdict import Verdict
from twinrun.report.yardstick import RowYardstick

Status = Literal["identical", "within", "differs", "missing", "error", "inconclusive", "not_judged"]
Number = int | float

_VERDICTS: dict[Status, Verdict | None] = {
    "identical": "pass",
    "within": "pass",
    "differs": "fail",
    "missing": "fail",
    "error": "error",
    "inconclusive": "inconclusive",
    "not_judged": None,
}


def are_labels(dtype: str | None) -> bool:
    """Wide integers hold ids, labels and counts, in which a near miss is still a miss."""
    return dtype in ("int32", "uint32", "int64", "uint64")


class Broken(Struct, frozen=True):
    """One requirement that a row does not meet."""

    limit: str
    """A rule's key, or a word such as `exact`, `shape`, `dtype`, `nan`, `noise` or `text`."""
    measured: Number | None = None
    allowed: float | None = None


class Worst(Struct, frozen=True):
    """The element that best shows a row's difference, with its values as stored."""

    index: tuple[int, ...]
    baseline: Number | None
    candidate: Number | None
    baseline_text: str
    """Also spells what JSON has no number for: NaN, infinities and complex values."""
    candidate_text: str


class RowEstimate(Struct, frozen=True):
    """The bounds of figures estimated from a snapshot. In JSON, an infinite one is None."""

    relative_error: float
    """The sketch's error bar; 0 for a tensor so small that the snapshot holds all of it."""
    rmse: tuple[float | None, float | None]
    relative_l2: tuple[float | None, float | None]


class Unmasked(Struct, frozen=True):
    """The values outside a mask that both sides share, which break limits that the whole meets."""

    relative_l2: float | None
    """In JSON, an infinite figure is None."""
    masked: int
    broken: tuple[Broken, ...]


class Row(Struct, kw_only=True, gc=False):
    """A figure is None when it was not measured; in JSON, also when it is infinite."""

    name: str
    status: Status
    passed: bool = False
    """Derived from `status`."""
    kind: str | None = None
    step: int | None = None
    series: str | None = None
    """The name with `*` in place of the step."""
    position: int | None = None
    """The place among its file's keys, where the file keeps the order of saving."""
    rule: int | None = None
    """The index of the contract's rule that judged the row."""
    judge: str | None = None
    """The judge that set the status. The first release did not record it."""
    message: str | None = None
    """Why the row is missing, an error, inconclusive or not judged."""
    notes: tuple[str, ...] = ()
    is_number: bool = False
    exact_equal: bool | None = None
    finite: bool | None = None
    max_abs: Number | None = None
    rmse: float | None = None
    relative_l2: float | None = None
    psnr: float | None = None
    cosine: float | None = None
    atol_needed: float | None = None
    """The least atol that every element would meet, at the rule's rtol."""
    elements: int | None = None
    differing: int | None = None
    outside: int | None = None
    """Elements outside atol and rtol; where the rule has neither, above max_abs."""
    baseline_nans: int | None = None
    candidate_nans: int | None = None
    broken: tuple[Broken, ...] = ()
    worst: Worst | None = None
    figures: dict[str, Number | None] | None = None
    """What a judge measured beyond the raw difference, such as `mean_kl`."""
    findings: tuple[str, ...] = ()
    """What a judge saw, in words for the reader: the worst position, a lost class."""
    noise: RowNoise | None = None
    estimate: RowEstimate | None = None
    yardstick: RowYardstick | None = None
    meaning: Meaning | None = None
    unmasked: Unmasked | None = None
    baseline_path: str | None = None
    candidate_path: str | None = None
    baseline_format: str | None = None
    candidate_format: str | None = None
    baseline_shape: tuple[int, ...] | None = None
    candidate_shape: tuple[int, ...] | None = None
    baseline_dtype: str | None = None
    candidate_dtype: str | None = None
    baseline_sha256: str | None = None
    candidate_sha256: str | None = None

    def __post_init__(self) -> None:
        self.passed = self.verdict == "pass"
        # The first release's reports name no judge, and say this instead.
        if self.judge is None and self.message == "judged as detections":
            self.judge = "detections"

    @property
    def judged_as_objects(self) -> bool:
        """The verdict lies in the report's `detections`, and the row keeps only raw figures."""
        return self.judge == "detections" and self.status == "not_judged"

    @property
    def verdict(self) -> Verdict | None:
        return _VERDICTS[self.status]

    @property
    def holds_labels(self) -> bool:
        return are_labels(self.baseline_dtype) and are_labels(self.candidate_dtype)

    @property
    def measured(self) -> bool:
        """Whether the row has figures, even if they are infinite and came back as None."""
        return self.rmse is not None or self.outside is not None


class Summary(Struct, frozen=True):
    compared: int = 0
    """Rows that have both sides and could be read."""
    failed: int = 0
    missing: int = 0
    errors: int = 0
    inconclusive: int = 0
    not_judged: int = 0

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Summary":
        count = Counter(row.status for row in rows)
        return cls(
            compared=len(rows) - count["missing"] - count["error"],
            failed=count["differs"],
            missing=count["missing"],
            errors=count["error"],
            inconclusive=count["inconclusive"],
            not_judged=count["not_judged"],
        )
