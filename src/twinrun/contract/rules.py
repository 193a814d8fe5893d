"""`[[rule]]`: the limits, or the judge, for the rows that fit a glob."""

import math
from functools import cached_property
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from twinrun.base.errors import suggestion
from twinrun.contract.table import ContractTable, Limit, Share

_TOKEN_KEYS = ("mean_kl_max", "kl_max", "top1_min", "tie_margin")
JUDGES = {
    "logits": _TOKEN_KEYS,
    "generations": _TOKEN_KEYS,
    "mask": ("min_iou",),
    "embeddings": ("cosine_min",),
    "image": ("ssim_min", "axes"),
}
"""The judges that a rule can name, with their keys. Each is a module of comparison.judges."""
LIMIT_KEYS = (
    *("atol", "rtol", "max_abs", "rmse", "relative_l2", "psnr_min", "cosine_min"),
    "mismatch_fraction",
)
_JUDGES_KEYS = {key for keys in JUDGES.values() for key in keys}.difference(LIMIT_KEYS)
_NEVER_BROKEN = {
    "mismatch_fraction": 1,
    "cosine_min": -1,
    "top1_min": 0,
    "min_iou": 0,
    "ssim_min": -1,
}
_Similarity = Annotated[float, Meta(ge=-1, le=1)]


class Rescale(ContractTable, frozen=True):
    source: tuple[float, float] = msgspec.field(name="from")
    to: tuple[float, float]
    floats: bool | Literal["as-is"] = False
    """For float tensors under an integer range: refuse, rescale too, or leave as they are."""

    def __post_init__(self) -> None:
        for low, high in (self.source, self.to):
            if not 0 < high - low < math.inf:
                raise ValueError("each range must be [low, high], finite, with low below high")
        if not 0 < self.scale < math.inf:
            raise ValueError("the widths of the two ranges are too far apart")

    @property
    def scale(self) -> float:
        return (self.to[1] - self.to[0]) / (self.source[1] - self.source[0])

    @property
    def from_integers(self) -> bool:
        """[0, 255] is a range of levels; [0, 1] and [-1, 1] are ranges of floats."""
        low, high = self.source
        return low % 1 == high % 1 == 0 and high - low > 2


class Rule(ContractTable, frozen=True, dict=True):
    match: str = "*"
    kind: str | None = None
    atol: Limit | None = None
    rtol: Limit | None = None
    mismatch_fraction: Share | None = None
    max_abs: Limit | None = None
    rmse: Limit | None = None
    relative_l2: Limit | None = None
    psnr_min: float | None = None
    cosine_min: _Similarity | None = None
    rescale: Rescale | None = None
    allow_dtype_change: bool = False
    finite: bool = False
    equal_nan: bool = False
    gate: bool = True
    reference_factor: Annotated[float, Meta(gt=0)] | None = None
    judge: str | None = None
    mean_kl_max: Limit | None = None
    kl_max: Limit | None = None
    top1_min: Share | None = None
    tie_margin: Limit | None = None
    min_iou: Share | None = None
    ssim_min: _Similarity | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        if self.judge is not None and self.judge not in JUDGES:
            table = "Detections have a [detections] table. " if self.judge == "detections" else ""
            raise ValueError(
                f"there is no judge '{self.judge}'. {table}{suggestion(self.judge, JUDGES)}"
            )
        for key, value in msgspec.structs.asdict(self).items():
            if value is None:
                continue
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{key} must be finite; to show without judging, use gate = false")
            if key in _JUDGES_KEYS and key not in JUDGES.get(self.judge or "", ()):
                owners = " or ".join(f'"{name}"' for name, keys in JUDGES.items() if key in keys)
                raise ValueError(f"{key} goes with judge = {owners}")
        if self.finite and self.equal_nan:
            raise ValueError("finite forbids the NaNs that equal_nan allows; keep one of the two")

    @cached_property
    def limits(self) -> dict[str, float]:
        """The limits on the raw difference. With none and no judge, values must be equal."""
        judges_own = JUDGES.get(self.judge or "", ())
        return {
            key: limit
            for key in LIMIT_KEYS
            if (limit := getattr(self, key)) is not None and key not in judges_own
        }

    @property
    def judge_limits(self) -> dict[str, float | str]:
        """The keys of its judge that are set."""
        given = ((key, getattr(self, key)) for key in JUDGES.get(self.judge or "", ()))
        return {key: limit for key, limit in given if limit is not None}

    @property
    def void_limits(self) -> list[str]:
        """The keys that are set so that no values could break them."""
        return [key for key, void in _NEVER_BROKEN.items() if getattr(self, key) == void]

    @property
    def elementwise(self) -> bool:
        return not (self.atol is None and self.rtol is None and self.mismatch_fraction is None)
