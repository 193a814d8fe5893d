"""The limits that rows are judged by."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from twinrun.base.documents import Document
from twinrun.base.errors import TwinrunError
from twinrun.contract.detections import DetectionRule
from twinrun.contract.table import Limit, Share, Table

JUDGES = ("detections",)
"""The judges that a contract can ask for."""
LIMIT_KEYS = ("atol", "rtol", "max_abs", "rmse", "relative_l2", "psnr_min", "cosine_min")


class Rescale(Table, frozen=True):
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


class Rule(Table, frozen=True):
    match: str = "*"
    kind: str | None = None
    atol: Limit | None = None
    rtol: Limit | None = None
    mismatch_fraction: Share | None = None
    max_abs: Limit | None = None
    rmse: Limit | None = None
    relative_l2: Limit | None = None
    psnr_min: float | None = None
    cosine_min: Annotated[float, Meta(ge=-1, le=1)] | None = None
    rescale: Rescale | None = None
    allow_dtype_change: bool = False
    finite: bool = False
    equal_nan: bool = False
    gate: bool = True

    def __post_init__(self) -> None:
        for key, limit in self.limits.items():
            if not math.isfinite(limit):
                raise ValueError(f"{key} must be finite; to show without judging, use gate = false")
        if self.finite and self.equal_nan:
            raise ValueError("finite forbids the NaNs that equal_nan allows; keep one of the two")

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set. With none, the rule asks for exact equality."""
        given = ((key, getattr(self, key)) for key in (*LIMIT_KEYS, "mismatch_fraction"))
        return {key: limit for key, limit in given if limit is not None}

    @property
    def elementwise(self) -> bool:
        return not (self.atol is None and self.rtol is None and self.mismatch_fraction is None)


class Contract(Table, frozen=True):
    version: Literal[1] = 1
    scope: str | None = None
    rules: tuple[Rule, ...] = msgspec.field(default=(), name="rule")
    detections: DetectionRule | None = None

    @property
    def sha256(self) -> str:
        """A digest of the meaning: layout, comments and file format do not change it."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    @property
    def judges(self) -> list[str]:
        """Those of JUDGES that it asks for."""
        return ["detections"] if self.detections else []

    def rule_index(self, name: str) -> int | None:
        return next((i for i, rule in enumerate(self.rules) if matches(name, rule.match)), None)

    def rule_at(self, index: int | None) -> Rule:
        return EXACT if index is None else self.rules[index]


EXACT = Rule()
ContractLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Criteria:
    """Everything that decides verdicts: the contract, and the options that sit on top of it."""

    contract: Contract = field(default_factory=Contract)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    allow_dtype_change: bool = False
    equal_nan: bool = False
    warn_of_nans: bool = True
    """Off where the caller reports NaNs that stay in place by itself."""

    def selects(self, name: str) -> bool:
        included = not self.include or any(matches(name, glob) for glob in self.include)
        return included and not any(matches(name, glob) for glob in self.exclude)


def make_criteria(
    contract: ContractLike | None = None,
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    allow_dtype_change: bool = False,
    **limits: float | None,
) -> Criteria:
    """Criteria from the options that every judging command and function shares."""
    given = {key: float(limit) for key, limit in limits.items() if limit is not None}
    if given and contract is not None:
        raise TwinrunError(
            f"a contract and {', '.join(given)} were both given. Move the limits into the contract."
        )
    if given:
        loaded = Contract(rules=(Document(given, "the limits").convert(Rule),))
    else:
        loaded = Contract() if contract is None else load_contract(contract)
    globs = [(each,) if isinstance(each, str) else tuple(each) for each in (include, exclude)]
    return Criteria(loaded, globs[0], globs[1], allow_dtype_change)


def load_contract(source: ContractLike) -> Contract:
    if isinstance(source, Mapping):
        document = Document.of(source, "the contract")
    else:
        document = Document.read(Path(source), "contract")
    if not isinstance(document.data, dict) or not document.data:
        raise TwinrunError(f"{document.source} holds no rules. Add a [[rule]], or leave it out.")
    if isinstance(document.data.get("contract"), dict):
        document.data = document.data["contract"]  # A whole report, ours or classic.
    if document.data.get("scope") is None:  # As a classic report says that it has none.
        document.data.pop("scope", None)
    document.require_version(1)
    if document.data.keys() & {"latent", "pixels_normalized_minus1_plus1"}:
        return document.convert(ClassicContract).as_contract()
    return document.convert(Contract)


class _ClassicLatent(Table, frozen=True):
    atol: Limit
    rtol: Limit
    relative_l2: Limit = msgspec.field(name="relative_l2_max")


class _ClassicPixels(Table, frozen=True):
    max_abs: Limit
    rmse: Limit


class ClassicContract(Table, frozen=True):
    """The `contract` object of a classic chunk report."""

    latent: _ClassicLatent
    pixels: _ClassicPixels = msgspec.field(name="pixels_normalized_minus1_plus1")
    scope: str | None = None

    def as_contract(self) -> Contract:
        levels = {"from": [0, 255], "to": [-1, 1], "floats": "as-is"}
        latent, pixels = msgspec.structs.asdict(self.latent), msgspec.structs.asdict(self.pixels)
        rules = [
            {"match": "*latent_*", "kind": "latent", "finite": True, **latent},
            {"match": "*pixels_*", "kind": "pixels", "finite": True, "rescale": levels, **pixels},
        ]
        contract = Document({"rule": rules}, "the contract").convert(Contract)
        return msgspec.structs.replace(contract, scope=self.scope)


def matches(name: str, glob: str) -> bool:
    """Shell-style matching in which `*` crosses every separator. A name always fits itself."""
    return name == glob or fnmatchcase(name, glob)


def may_match_inside(stem: str, glob: str) -> bool:
    """Whether some key of the file `stem` could make a name that fits."""
    return any(fnmatchcase(f"{stem}:", glob[:end]) for end in range(1, len(glob) + 1))
