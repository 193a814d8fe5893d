"""Choosing, in one pass and bounded memory, the samples that batches are made of."""

from dataclasses import dataclass, field

from twinrun.checks.engine.driving import Arrays
from twinrun.inputs import Sample

_MOST_LAYOUTS = 16


@dataclass(frozen=True)
class Single:
    """A sample, and what the candidate gave for it alone."""

    sample: Sample
    outputs: Arrays


@dataclass
class _Spread:
    """Every `stride`-th distinct sample so far. Adjacent frames are too alike to show a mix-up."""

    kept: list[Single] = field(default_factory=list)
    stride: int = 1
    passed: int = 0

    def offer(self, single: Single, wanted: int) -> None:
        if any(single.sample.sha256 == other.sample.sha256 for other in self.kept):
            return
        if self.passed % self.stride == 0:
            self.kept.append(single)
        self.passed += 1
        if len(self.kept) >= 2 * wanted:
            self.kept, self.stride = self.kept[::2], self.stride * 2


class Pool:
    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._by_layout: dict[object, _Spread] = {}

    def offer(self, single: Single) -> None:
        """Only samples with the same names, dtypes and shapes can share a batch."""
        arrays = single.sample.arrays
        layout = frozenset((name, array.dtype, array.shape) for name, array in arrays.items())
        if layout in self._by_layout or len(self._by_layout) < _MOST_LAYOUTS:
            self._by_layout.setdefault(layout, _Spread()).offer(single, self._wanted)

    @property
    def mixed(self) -> bool:
        return len(self._by_layout) > 1

    def chosen(self) -> list[Single]:
        spreads = self._by_layout.values()
        return max((spread.kept[: self._wanted] for spread in spreads), key=len, default=[])
