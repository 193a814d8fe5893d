"""Choosing, in one pass and bounded memory, the samples that batches are made of."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from twinrun.checks.engine.slots import Single
from twinrun.runners.inputs import Sample

_MOST_LAYOUTS = 16
LayoutOf = Callable[[Sample], Hashable]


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
    """Samples of one `layout` can be stacked as they are, and those of one `family` once padded."""

    def __init__(self, wanted: int, layout: LayoutOf, family: LayoutOf) -> None:
        self._wanted = wanted
        self._layout, self._family = layout, family
        self._by_layout: dict[Hashable, tuple[_Spread, _Spread]] = {}
        self._indices: dict[Hashable, list[int]] = defaultdict(list)

    def offer(self, single: Single, *, empty: bool) -> None:
        """`empty` frames, in which a detector sees nothing, only fill places that are left."""
        self._indices[self._family(single.sample)].append(single.sample.index)
        layout = self._layout(single.sample)
        if layout in self._by_layout or len(self._by_layout) < _MOST_LAYOUTS:
            with_objects, empty_ones = self._by_layout.setdefault(layout, (_Spread(), _Spread()))
            (empty_ones if empty else with_objects).offer(single, self._wanted)

    def chosen(self) -> list[Single]:
        """The most distinct samples of one family. Empty ones come last, for large batches."""
        families: dict[Hashable, list[list[Single]]] = defaultdict(list)
        for group in self._groups():
            families[self._family(group[0].sample)].append(group)
        return max((_mixed(groups)[: self._wanted] for groups in families.values()), key=len)

    def varied(self, count: int) -> list[Single]:
        """Of as many layouts as there are. Each may take other kernels."""
        return _mixed(self._groups())[:count] if self._by_layout else []

    def _groups(self) -> list[list[Single]]:
        return [
            list({each.sample.sha256: each for each in with_objects.kept + empty.kept}.values())
            for with_objects, empty in self._by_layout.values()
        ]

    def left_out(self) -> list[int]:
        """The samples that could not share a batch with those chosen."""
        family = self._family(self.chosen()[0].sample)
        others = (indices for other, indices in self._indices.items() if other != family)
        return sorted(chain.from_iterable(others))


def _mixed(groups: list[list[Single]]) -> list[Single]:
    """One of each length in turn. The longest goes second, so that even a batch of 2 is padded."""
    groups.sort(key=lambda group: sum(array.size for array in group[0].sample.arrays.values()))
    groups.insert(1, groups.pop())
    return [single for turn in zip_longest(*groups) for single in turn if single]
