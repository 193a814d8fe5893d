"""The rounding that a layer's types allow, and noise of that size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from twinrun.checks.locate.errors import MASKED, is_float
from twinrun.checks.locate.families import PRODUCTS, family
from twinrun.checks.locate.recording import Op, Recording
from twinrun.tensors.dtypes import Array, dtype_name, numpy_dtype

SMALL = 8
"""A constant with fewer elements is a setting, such as an exponent, and not a weight."""

_CODES = {"int4": 15, "uint4": 15, "int8": 255, "uint8": 255, "int16": 65535, "uint16": 65535}
# Calibration leaves room for other samples, so one sample uses only part of the codes. Less than
# these shares is a wrong scale, which rounding does not excuse.
_LEAST_ACTIVATION_SHARE = 1 / 4
_LEAST_WEIGHT_SHARE = 1 / 8
_FLOAT32_GAIN = 256


@cache
def unit_of(dtype: str) -> float:
    """The largest relative error of rounding to a float type. 0 for any other type."""
    if dtype == "tfloat32":
        return 2.0**-11
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).eps) / 2 if "float" in dtype else 0.0


@dataclass
class Precision:
    """The coarsest rounding in one layer, over both builds."""

    dtype: str = "float32"
    """No layer is held to more: runtimes compute parts of float64 graphs in float32."""
    integer: str | None = None
    weight_step: float = 0.0
    """Of integer weights, as a share of their standard deviation."""
    activation_step: float = 0.0
    """Of integer activations, as a share of their range."""
    requantised: bool = False
    """Integers pass between ops, and not only into products."""

    @property
    def unit(self) -> float:
        return unit_of(self.dtype)

    @property
    def name(self) -> str:
        return self.integer or self.dtype

    @property
    def is_full(self) -> bool:
        return self.name == "float32"

    def include(self, build: Recording, ops: Sequence[Op]) -> None:
        for op in ops:
            for dtype in op.inner_dtypes:
                self._include_float(dtype)
                if dtype in _CODES:
                    self._include_activation(dtype, _CODES[dtype])
                    self.requantised |= family(op) not in PRODUCTS
            if op.weight_bits:
                self._include_packed(build, op, op.weight_bits)
            for key in (*op.inputs, *op.outputs):
                if key in build.values:
                    self._include_tensor(build, op, key)

    def _include_tensor(self, build: Recording, op: Op, key: str) -> None:
        dtype = dtype_name(build.values.dtype(key))
        self._include_float(dtype)
        if dtype not in _CODES or build.values.size(key) < SMALL:
            return
        if key not in build.activations:
            if key not in build.writer and not op.weight_bits:
                self._include_weight(dtype, build.values[key])
        elif key in op.inputs:
            self.requantised |= family(op) == "quantize"
        elif any(is_float(build.values.dtype(read)) for read in op.inputs if read in build.values):
            self._include_activation(dtype, _span(build.values[key]))

    def _include_float(self, dtype: str) -> None:
        self.dtype = max(self.dtype, dtype, key=unit_of)

    def _include_activation(self, dtype: str, span: int) -> None:
        self.integer = self.integer or dtype.removeprefix("u")
        levels = max(span, _CODES[dtype] * _LEAST_ACTIVATION_SHARE)
        self.activation_step = max(self.activation_step, 1 / levels)

    def _include_packed(self, build: Recording, op: Op, bits: int) -> None:
        """The codes cannot be read, so assume that they span the weight's range."""
        spans = [8.0]  # In standard deviations, for a block of weights with a scale of its own.
        for key in set(op.inputs) - build.activations if bits >= 8 else ():
            if is_float(build.values.dtype(key)) and (weight := build.values[key]).ndim > 1:
                spans.append(2 * float(np.abs(weight).max()) / (_deviation(weight) or 1))
        self.integer = f"int{bits}"
        self.weight_step = max(self.weight_step, max(spans) / 2**bits)

    def _include_weight(self, dtype: str, codes: Array) -> None:
        if span := _span(codes):  # Zero points are all alike.
            stretch = max(1, _CODES[dtype] * _LEAST_WEIGHT_SHARE / span)
            self.integer = self.integer or dtype.removeprefix("u")
            self.weight_step = max(self.weight_step, 1 / max(_deviation(codes) * stretch, 0.25))


def activation_dtype(build: Recording, ops: Iterable[Op]) -> str:
    """The coarsest float type that these ops round an activation to, short of an output."""
    dtypes = ["float32"]
    for op in ops:
        for key in op.outputs:
            if (
                key in build.activations
                and key in build.values
                and key not in build.outputs.values()
            ):
                dtypes += [dtype_name(build.values.dtype(key))]
        dtypes += op.inner_dtypes
    return max(dtypes, key=unit_of)


def _span(codes: Array) -> int:
    return int(codes.max()) - int(codes.min())


def _deviation(array: Array) -> float:
    flat = array.ravel(order="K")
    return float(flat[:: flat.size // 20_000 | 1].astype(float).std())


class RoundingNoise:
    """One seeded draw of the errors that honest rounding makes."""

    def __init__(self, precision: Precision, seed: int, *, in_weights: bool) -> None:
        self._precision = precision
        self._random = np.random.default_rng(seed)
        self._in_weights = in_weights
        self.gain = _FLOAT32_GAIN if precision.is_full else 1
        """float32 cannot hold its own rounding error, so that is drawn larger and scaled back."""

    def weight(self, array: Array) -> Array:
        if not (self._in_weights and is_float(array.dtype) and array.size >= SMALL):
            return array
        step = self._precision.weight_step if array.ndim > 1 else 0
        return self._shaken(array, step and step * _deviation(array))

    def activation(self, array: Array, *, into_product: bool = False) -> Array:
        if not (is_float(array.dtype) and array.size):
            return array
        step = self._precision.activation_step * (into_product or self._precision.requantised)
        if step:
            real = array.astype(np.float32, copy=False)
            if not -1e30 < real.min() <= real.max() < 1e30:
                real = real[np.abs(real) < 1e30]
            step *= float(real.max(initial=0) - real.min(initial=0))
        return self._shaken(array, step)

    def _draw(self, size: int) -> Array:
        """Uniform in [-1, 1], from one random byte each: whole floats cost more than the layer."""
        codes = self._random.bit_generator.random_raw(size // 8 + 1).view(np.int8)[:size]
        return np.asarray((codes + np.float32(0.5)) * np.float32(1 / 128))

    def _shaken(self, array: Array, step: float) -> Array:
        exact = np.atleast_1d(array.astype(np.float32, copy=False))
        if self._precision.dtype == "float16":
            step = max(step, 2.0**-24)  # Its spacing near zero.
        with np.errstate(all="ignore"):
            reach = np.abs(exact) * np.float32(self._precision.unit * self.gain)
            if step:
                reach += np.float32(step / 2) * (exact != 0)
            if not MASKED < exact.min() <= exact.max() < np.inf:
                reach[~(exact > MASKED) | (exact == np.inf)] = 0
            reach *= self._draw(exact.size).reshape(exact.shape)
            reach += exact
            return reach.astype(array.dtype, copy=False).reshape(array.shape)
