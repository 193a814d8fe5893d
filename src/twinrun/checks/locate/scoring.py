"""The rule: a layer's own error, against what rounding in that layer explains.

The baseline's ops run on the candidate's inputs, so errors from earlier layers play no part. They
run once as they are, and again with noise the size of rounding in their inputs, weights and result.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from twinrun.checks.locate.errors import relative_error, same_bits
from twinrun.checks.locate.families import PRODUCTS, SUMS, family
from twinrun.checks.locate.recording import Op, OpRole, Recording, ReplayError
from twinrun.checks.locate.rounding import Precision, RoundingNoise
from twinrun.tensors.dtypes import Array

HARMLESS = 4.0
GUILTY = 6.0
"""A score between the two is doubtful."""

# In float32, kernels that add in another order or approximate erf and exp differ by several units.
_FLOAT32_SLACK = 4
_FLOAT32_SUM_SLACK = 16
_DRAWS = 4


class Partner(NamedTuple):
    """A tensor of the candidate's, and the order of its axes that gives the baseline's layout."""

    key: str
    axes: tuple[int, ...] | None = None

    def read(self, build: Recording) -> Array:
        array = build.values[self.key]
        return array if self.axes is None else array.transpose(self.axes)


@dataclass(frozen=True)
class Score:
    error: float
    """NaN if the layer could not be run again."""
    rounding: float
    """The error that rounding explains. For a harmless layer it is only a lower bound."""
    precision: Precision

    @property
    def ratio(self) -> float:
        return self.error / self.rounding

    @property
    def harmless(self) -> bool:
        return self.ratio <= HARMLESS

    @property
    def suspect(self) -> bool:
        return self.ratio > HARMLESS


class Cuts:
    """The paired tensors, which cut both builds into layers."""

    def __init__(
        self, baseline: Recording, candidate: Recording, partners: Mapping[str, Partner]
    ) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.partners = dict(partners)
        self.taken = {partner.key for partner in partners.values()}

    def add(self, key: str, partner: Partner) -> None:
        self.partners[key] = partner
        self.taken.add(partner.key)

    def without(self, keys: Sequence[str]) -> "Cuts":
        kept = {key: partner for key, partner in self.partners.items() if key not in keys}
        return Cuts(self.baseline, self.candidate, kept)

    def starts(self, key: str) -> list[str]:
        """The paired tensors that the layer reads."""
        return [
            each for each in self.baseline.layer(key, self.partners)[1] if each in self.partners
        ]

    def forced(self, key: str) -> Array | None:
        """The candidate's value in the baseline's shape and type. None if that changes nothing."""
        recorded = self.baseline.values[key]
        with np.errstate(all="ignore"):
            value = self.partners[key].read(self.candidate).astype(recorded.dtype, copy=False)
        if value.size != recorded.size:  # Its shape depends on the data.
            return value if value.ndim == recorded.ndim else None
        value = value.reshape(recorded.shape)
        return None if same_bits(value, recorded) else value

    def run_op(self, op: Op, changed: Mapping[str, Array]) -> dict[str, Array]:
        """Its results, if any of its inputs is among `changed`."""
        if op.role is OpRole.SHAPE or not any(key in changed for key in op.inputs):
            return {}
        assert self.baseline.replay is not None
        inputs = [
            changed[key] if key in changed else self.baseline.values[key] for key in op.inputs
        ]
        return dict(zip(op.outputs, self.baseline.replay(op, inputs), strict=True))

    def run_ops(
        self,
        ops: Sequence[Op],
        changed: dict[str, Array],
        *,
        keep: Container[str] = (),
        noise: RoundingNoise | None = None,
        added: Mapping[str, Callable[[], Array]] = MappingProxyType({}),
    ) -> None:
        """Carry `changed` through them. A tensor leaves it after its last reader, unless kept.

        `added` gives errors to add to some of their results.
        """
        last_read = {read: op for op in ops for read in op.inputs if read not in keep}
        for op in ops:
            shaken = noise and op.role is OpRole.COMPUTE and self._shaken(op, changed, noise)
            changed |= self.run_op(op, shaken or changed)
            for key in added.keys() & op.outputs:
                value = changed[key] if key in changed else self.baseline.values[key]
                changed[key] = np.asarray(value + added[key](), value.dtype)
            for read in op.inputs:
                if last_read.get(read) is op:
                    changed.pop(read, None)

    def expected(self, key: str, noise: RoundingNoise | None = None) -> Array:
        """What the baseline's layer makes of the candidate's inputs."""
        ops, starts = self.baseline.layer(key, self.partners)
        forced = {start: self.forced(start) for start in starts if start in self.partners}
        changed = {start: value for start, value in forced.items() if value is not None}
        self.run_ops(ops, changed, noise=noise)
        result = changed[key] if key in changed else self.baseline.values[key]
        return noise.activation(result) if noise else result

    def _shaken(
        self, op: Op, changed: Mapping[str, Array], noise: RoundingNoise
    ) -> dict[str, Array]:
        product = family(op) in PRODUCTS
        shaken = {}
        for key in op.inputs:
            value = changed[key] if key in changed else self.baseline.values[key]
            if key in self.baseline.activations:
                shaken[key] = noise.activation(value, into_product=product)
            else:
                shaken[key] = noise.weight(value)
        return shaken

    def score(self, key: str, partner: Partner, expected: Array | None = None) -> Score:
        ops = self.baseline.layer(key, self.partners)[0]
        precision = Precision()
        precision.include(self.baseline, ops)
        precision.include(self.candidate, self.candidate.layer(partner.key, self.taken)[0])
        slack = 1
        if precision.is_full:
            slack = _FLOAT32_SUM_SLACK if any(family(op) in SUMS for op in ops) else _FLOAT32_SLACK
        rounding = precision.unit / 2 * slack
        try:
            expected = self.expected(key) if expected is None else expected
            error = relative_error(partner.read(self.candidate), expected)
            # Each draw costs a run of the layer, and one that shakes the weights costs most.
            for draw in range(_DRAWS):
                clear = draw > 1 and error > 5 * GUILTY * rounding
                if error <= HARMLESS * rounding or math.isinf(error) or clear:
                    break
                noise = RoundingNoise(precision, draw, in_weights=draw > 0)
                moved = relative_error(self.expected(key, noise), expected) / noise.gain * slack
                rounding = max(rounding, moved) if math.isfinite(moved) else rounding
        except ReplayError:
            error = math.nan
        return Score(error, rounding, precision)
