"""What a judge measured of a row's meaning: its token distributions, or its parts' similarity."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct


class Position(Struct, frozen=True):
    """One place in a sequence, with each side's leader: a token's id, or its text."""

    index: tuple[int, ...]
    kl: float
    baseline: int | str
    candidate: int | str
    margin: float | None
    """The larger of the sides' gaps between the two leaders, in nats. None if a log hides it."""


class Fork(Struct, frozen=True):
    """Where two answers part. Long texts keep only what lies near it."""

    shared: str
    baseline: str
    candidate: str
    at: Position | None = None
    """None where the texts part and no logged token does."""


class TokenFigures(Struct, frozen=True, tag="tokens", tag_field="kind"):
    """Figures over the positions of some logits, or of an answer up to its fork."""

    positions: int = 0
    mean_kl: float = 0.0
    changed: int = 0
    """Positions whose leader changed, apart from `ties`."""
    ties: int = 0
    """Positions whose leader changed within `tie_margin`."""
    worst: Position | None = None
    """Where the KL divergence is largest."""
    widest: Position | None = None
    """The change of leader with the widest margin."""
    remasked: int = 0
    """Logits that are masked on one side only."""
    fork: Fork | None = None
    lacks: Literal["content", "logprobs", "top_logprobs", "equal_length"] | None = None
    """What an answer would need, to be judged in full."""
    sampled: bool = False
    """At the fork, a side did not choose its likeliest token."""

    @property
    def max_kl(self) -> float:
        return self.worst.kl if self.worst else 0.0

    @property
    def top1(self) -> float:
        return (self.positions - self.changed) / self.positions if self.positions else 1.0

    @classmethod
    def pooled(cls, parts: "Sequence[TokenFigures]") -> "TokenFigures":
        positions = sum(part.positions for part in parts)
        worst = (part.worst for part in parts if part.worst)
        changes = (part.widest for part in parts if part.widest)
        return cls(
            positions=positions,
            mean_kl=sum(part.mean_kl * part.positions for part in parts) / (positions or 1),
            changed=sum(part.changed for part in parts),
            ties=sum(part.ties for part in parts),
            worst=max(worst, key=lambda at: at.kl, default=None),
            widest=max(changes, key=lambda at: at.margin or 0, default=None),
            remasked=sum(part.remasked for part in parts),
        )


class ScoredPart(Struct, frozen=True):
    """A class of a mask, a vector or a frame."""

    index: tuple[int, ...]
    """A class's number comes last, after the index of the image if it is that image's alone."""
    similarity: float
    pixels: tuple[int, int] | None = None
    """Of a class, on each side."""


class Similarities(Struct, frozen=True, tag="similarities", tag_field="kind"):
    """The IoU of each class, the cosine of each vector, or the SSIM of each frame."""

    parts: int = 0
    below: int = 0
    """Parts under the limit."""
    worst: tuple[ScoredPart, ...] = ()
    """The few least similar parts, the least first."""

    @property
    def least(self) -> float:
        return self.worst[0].similarity if self.worst else 1.0

    @classmethod
    def pooled(cls, each: "Sequence[Similarities]") -> "Similarities":
        worst = sorted((part for one in each for part in one.worst), key=lambda p: p.similarity)
        parts, below = sum(one.parts for one in each), sum(one.below for one in each)
        return cls(parts, below, tuple(worst[:WORST_PARTS]))


WORST_PARTS = 5


class Meaning(Struct, frozen=True):
    figures: TokenFigures | Similarities
    """From the baseline to the candidate; where there is a `yardstick`, from the reference."""
    limits: dict[str, float]
    """Those applied: the rule's, the judge's defaults, or those that the yardstick sets."""
    yardstick: TokenFigures | Similarities | None = None
    """From the reference to the baseline."""
    factor: float | None = None
    """The `reference_factor` applied."""

    @property
    def forks(self) -> bool:
        return isinstance(self.figures, TokenFigures) and self.figures.fork is not None
