"""Which tensors of two builds look like each other, by name and by value."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby, islice, permutations

import numpy as np

from twinrun.checks.locate.errors import MASKED, is_float
from twinrun.checks.locate.families import family
from twinrun.checks.locate.recording import OpRole, Recording
from twinrun.checks.locate.scoring import Partner
from twinrun.tensors.dtypes import Array

UNLIKE = 0.5
"""Sketches further apart than this are of different tensors."""
_SKETCH = 512
_FEWEST_TO_TELL = 4


def can_end_layer(build: Recording, key: str) -> bool:
    """Only the float results of real work pair."""
    return (
        build.writer[key].role is OpRole.COMPUTE
        and key in build.values
        and key not in build.hidden
        and is_float(build.values.dtype(key))
        and build.values.size(key) >= (1 if key in build.activations else _FEWEST_TO_TELL)
    )


def layer_ends(build: Recording) -> list[str]:
    return [key for key in build.writer if can_end_layer(build, key)]


@cache
def _places(size: int) -> Array:
    if size <= _SKETCH:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).integers(size, size=_SKETCH))


def sketch(array: Array) -> Array:
    """A few values at fixed places. asinh keeps one huge channel from hiding the rest."""
    picked = array.flat[_places(array.size)].astype(np.float32)
    return np.asarray(np.arcsinh(np.fmin(np.fmax(picked, MASKED), 65504)))


def _distances(sketches: Array, one: Array) -> Array:
    gaps = sketches - one
    squares: Array = np.einsum("ij,ij->i", gaps, gaps)
    return np.sqrt(squares / max(float(one @ one), 1e-30))


def _layouts(shape: tuple[int, ...], wanted: tuple[int, ...]) -> Iterator[tuple[int, ...] | None]:
    """The tensor as it lies, then each order of its axes that has the wanted shape."""
    yield None
    if shape != wanted and sorted(shape) == sorted(wanted) and len(shape) <= 6:
        long = [axis for axis, size in enumerate(shape) if size > 1]
        short = tuple(axis for axis, size in enumerate(shape) if size == 1)
        sizes = [size for size in wanted if size > 1]
        fitting = (axes for axes in permutations(long) if [shape[a] for a in axes] == sizes)
        yield from (short + axes for axes in islice(fitting, 6) if list(axes) != long)


class Likeness:
    def __init__(self, baseline: Recording, candidate: Recording, ends: list[str]) -> None:
        self._baseline, self._candidate = baseline, candidate
        self.candidate_ends = layer_ends(candidate)
        self._by_size: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for key in self.candidate_ends:
            self._by_size[candidate.values.size(key), key in candidate.activations].append(key)
        self._pools: dict[tuple[tuple[int, ...], bool], tuple[list[Partner], Array]] = {}
        self._sketch = cache(lambda partner: sketch(partner.read(candidate)))
        self.named = self._by_name(ends)
        self.proposed: dict[str, Partner] = {}
        """For each tensor of the baseline's, the likeliest partner, whether or not it agrees."""
        self._claims: dict[str, tuple[str, float]] = {}
        self._propose(ends)

    def nearest(self, key: str, value: Array, free: Callable[[str], bool]) -> Partner | None:
        """The free tensor most like `value`, unless a later tensor has a better claim to it."""
        partners, distances = self._against(key, value)
        here = self._baseline.written_at(key)
        close: list[Partner] = []
        reach = UNLIKE
        for index in np.argsort(distances, kind="stable"):
            partner, distance = partners[index], distances[index]
            if distance > reach or value.size < _FEWEST_TO_TELL:
                break
            claimant, claim = self._claims.get(partner.key, (key, math.inf))
            later = self._baseline.written_at(claimant) > here
            if free(partner.key) and not (later and distance >= claim / 2):
                close.append(partner)
                reach = min(reach, 1.1 * distance)
        return min(close, key=lambda partner: self._preference(key, partner), default=None)

    def _preference(self, key: str, partner: Partner) -> tuple[bool, bool, int]:
        op = self._candidate.writer[partner.key]
        unlike = family(op) != family(self._baseline.writer[key])
        return partner != self.proposed.get(key), unlike, self._candidate.position[op]

    def _against(self, key: str, value: Array) -> tuple[list[Partner], Array]:
        """Every tensor of this size, in every fitting layout, with its distance from `value`."""
        active = key in self._baseline.activations
        if (value.shape, active) not in self._pools:
            partners = [
                Partner(other, axes)
                for other in self._by_size[value.size, active]
                for axes in _layouts(self._candidate.values.shape(other), value.shape)
            ]
            sketches = np.array([self._sketch(partner) for partner in partners], np.float32)
            self._pools[value.shape, active] = partners, sketches
        partners, sketches = self._pools[value.shape, active]
        return partners, _distances(sketches, sketch(value)) if partners else np.empty(0)

    def _by_name(self, ends: list[str]) -> dict[str, str]:
        theirs = _module_ends(self._candidate, self.candidate_ends)
        named: dict[str, str] = {}
        for module, keys in _module_ends(self._baseline, ends).items():
            if len(keys) == len(theirs.get(module, ())):
                named.update(zip(keys, theirs[module], strict=True))
        known = set(self.candidate_ends)
        equal = {key: key for key in ends if key in known}
        # A graph's names are given for good. Those of eager ops only count them.
        graph = any(op.node for op in self._baseline.ops)
        surer, other = (equal, named) if graph else (named, equal)
        used = set(surer.values())
        return {key: name for key, name in other.items() if name not in used} | surer

    def _propose(self, ends: list[str]) -> None:
        """Equal names, unless values speak clearly against them; then mutual nearest neighbours."""
        offers: list[tuple[float, float, str, Partner]] = []
        best_for: dict[str, tuple[float, float, str, Partner]] = {}
        nearest = []
        for key in ends:
            value = self._baseline.values[key]
            partners, distances = self._against(key, value)
            if (name := self.named.get(key)) and (
                layouts := [index for index, each in enumerate(partners) if each.key == name]
            ):
                index = min(layouts, key=distances.__getitem__)
                distance = float(distances[index])
                # Values drift apart with depth, so a name keeps its claim until they are unlike.
                offers.append(
                    (distance / 4, distance if distance > 0.3 else 0, key, partners[index])
                )
            near = np.argsort(distances, kind="stable")[: 8 if value.size >= _FEWEST_TO_TELL else 0]
            costs = [
                (self._cost(key, partners[index], distance), distance, key, partners[index])
                for index in near
                if (distance := float(distances[index])) < UNLIKE
            ]
            for offer in costs:
                if offer[0] < best_for.get(offer[3].key, (math.inf,))[0]:
                    best_for[offer[3].key] = offer
            nearest += [min(costs, key=lambda offer: offer[0])] if costs else []
        offers += [offer for offer in nearest if best_for[offer[3].key] is offer]
        for _, claim, key, partner in sorted(offers, key=lambda offer: offer[0]):
            if key not in self.proposed and partner.key not in self._claims:
                self.proposed[key] = partner
                self._claims[partner.key] = key, claim

    def _cost(self, key: str, partner: Partner, distance: float) -> float:
        """The distance, with ties broken by the kind of op and by its place in the run."""
        ours, theirs = self._baseline.writer[key], self._candidate.writer[partner.key]
        apart = abs(
            self._baseline.position[ours] / len(self._baseline.ops)
            - self._candidate.position[theirs] / len(self._candidate.ops)
        )
        return (
            (distance + 1e-7) * (0.7 if family(ours) == family(theirs) else 1) * (1 + apart / 100)
        )


def _module_ends(build: Recording, ends: list[str]) -> dict[str, list[str]]:
    """The last activation of each call of each module that has no module inside it."""
    found = defaultdict(list)
    active = [key for key in ends if key in build.activations]
    for module, keys in groupby(active, lambda key: build.writer[key].module):
        if module:
            found[module].append([*keys][-1])
    parents = {module[:at] for module in found for at, mark in enumerate(module) if mark == "."}
    return {module: keys for module, keys in found.items() if module not in parents}
