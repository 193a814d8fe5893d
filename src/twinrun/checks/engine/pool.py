"""Choosing, in one pass and bounded memory, the samples that batches are made of."""

from dataclasses import dataclass, field

from twinrun.checks.engine.driving import Arrays
from twinrun.runners.inputs import Sample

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


class SamplePool:
    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._by_layout: dict[object, tuple[_Spread, _Spread]] = {}

    def offer(self, single: Single, *, empty: bool) -> None:
        """`empty` frames, in which a detector sees nothing, only fill places that are left."""
        arrays = single.sample.arrays
        # Only samples with the same names, dtypes and shapes can share a batch.
        layout = frozenset((name, array.dtype, array.shape) for name, array in arrays.items())
        if layout in self._by_layout or len(self._by_layout) < _MOST_LAYOUTS:
            with_objects, empty_ones = self._by_layout.setdefault(layout, (_Spread(), _Spread()))
            (empty_ones if empty else with_objects).offer(single, self._wanted)

    @property
    def mixed(self) -> bool:
        return len(self._by_layout) > 1

    def chosen(self) -> list[Single]:
        """The most distinct samples of one layout. Empty ones come last, for large batches."""
        choices = []
        for with_objects, empty_ones in self._by_layout.values():
            distinct = {
                single.sample.sha256: single for single in with_objects.kept + empty_ones.kept
            }
            choices.append(list(distinct.values())[: self._wanted])
        return max(choices, key=len, default=[])
