"""What is measured, and how the figures of separate blocks merge into those of a tensor."""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

Sum = float | Fraction
"""A fraction where float64 would overflow or vanish."""

BlockFigures = tuple[int, int, float, int, float, int, float, Sum, Sum, Sum, Sum]
"""The fields of Metrics from `differing` to `dot`, with bare positions in place of spots."""

Oddity = Literal["both_nan", "baseline_nan", "candidate_nan", "same_infinity", "other_infinity"]


class Tolerance(NamedTuple):
    """What a pass over the values must know. Values become `value * scale + offset`."""

    atol: float = 0.0
    rtol: float = 0.0
    scale: float = 1.0
    offset: float = 0.0
    cosine: bool = False
    """Whether to take the two extra sums that a cosine needs."""


class Spot(Struct, frozen=True, gc=False):
    """One element: its flat position, and its values as stored."""

    position: int
    baseline: complex
    candidate: complex


class Found(NamedTuple):
    total: int
    first: Spot


class Metrics(Struct, gc=False):
    """Figures over the `count` places where both sides are finite. The rest are `oddities`.

    kernel_files.h gives the fields by position.
    """

    count: int = 0
    differing: int = 0
    outside: int = 0
    max_abs: float = 0.0
    """An int where it is too large for a float to hold exactly."""
    largest: Spot | None = None
    excess: float = 0.0
    """The most by which a difference exceeds rtol * |baseline|."""
    furthest: Spot | None = None
    peak: float = 0.0
    """The largest |baseline|."""
    squared_error: Sum = 0.0
    squared_baseline: Sum = 0.0
    squared_candidate: Sum = 0.0
    dot: Sum = 0.0
    oddities: dict[Oddity, Found] = {}

    @property
    def rmse(self) -> float:
        # Rounding must not lift the mean above the largest of its terms.
        return min(_root_of_ratio(self.squared_error, float(self.count)), float(self.max_abs))

    @property
    def relative_l2(self) -> float:
        """Against a baseline of zeros: 0 for no difference, and infinite for any."""
        return _root_of_ratio(self.squared_error, self.squared_baseline)

    @property
    def baseline_norm(self) -> float:
        return _root_of_ratio(self.squared_baseline, 1.0)

    @property
    def cosine(self) -> float:
        """1 for equal tensors, and 0 when only one of them is all zeros."""
        if not self.differing:
            return 1.0
        norms = Fraction(self.squared_baseline) * Fraction(self.squared_candidate)
        size = min(_root_of_ratio(Fraction(self.dot) ** 2, norms), 1.0)
        return -size if self.dot < 0 else size

    def found(self, *kinds: Oddity) -> Found | None:
        return _together([self.oddities[kind] for kind in kinds if kind in self.oddities])

    def moved(self, place: Callable[[int], int]) -> "Metrics":
        """The same figures, of elements that were read in another order than their own."""

        def move(spot: Spot) -> Spot:
            return replace(spot, position=place(spot.position))

        return replace(
            self,
            largest=self.largest and move(self.largest),
            furthest=self.furthest and move(self.furthest),
            oddities={kind: Found(n, move(first)) for kind, (n, first) in self.oddities.items()},
        )


def merge(parts: Sequence[Metrics]) -> Metrics:
    """Join the figures of consecutive ranges. Of equal records, the earliest stands."""
    if len(parts) <= 1:
        return parts[0] if parts else Metrics()
    largest = max(parts, key=attrgetter("max_abs"))
    furthest = max(parts, key=attrgetter("excess"))
    return Metrics(
        count=sum(part.count for part in parts),
        differing=sum(part.differing for part in parts),
        outside=sum(part.outside for part in parts),
        max_abs=largest.max_abs,
        largest=largest.largest,
        excess=furthest.excess,
        furthest=furthest.furthest,
        peak=max(part.peak for part in parts),
        squared_error=_total(part.squared_error for part in parts),
        squared_baseline=_total(part.squared_baseline for part in parts),
        squared_candidate=_total(part.squared_candidate for part in parts),
        dot=_total(part.dot for part in parts),
        oddities={
            kind: found
            for kind in dict.fromkeys(kind for part in parts for kind in part.oddities)
            if (found := _together([p.oddities[kind] for p in parts if kind in p.oddities]))
        },
    )


def _together(finds: list[Found]) -> Found | None:
    if not finds:
        return None
    first = min((found.first for found in finds), key=attrgetter("position"))
    return Found(sum(found.total for found in finds), first)


def _total(sums: Iterable[Sum]) -> Sum:
    terms = list(sums)
    if all(isinstance(term, float) for term in terms):
        return math.fsum(terms)
    return sum((Fraction(term) for term in terms), Fraction())


def _root_of_ratio(above: Sum, below: Sum) -> float:
    if not above or not below:
        return math.inf if above else 0.0
    if isinstance(above, float) and isinstance(below, float) and 1e-300 < above / below < 1e300:
        return math.sqrt(above / below)
    ratio = Fraction(above) / Fraction(below)
    exponent = (ratio.numerator.bit_length() - ratio.denominator.bit_length()) // 2
    try:
        root = math.ldexp(math.sqrt(ratio / Fraction(4) ** exponent), exponent)
    except OverflowError:
        return math.inf
    return max(root, math.ulp(0.0))  # A difference, however small, must break a limit of 0.
