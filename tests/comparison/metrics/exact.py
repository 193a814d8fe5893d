"""Strategies for pairs of arrays, and their figures worked out in exact fractions."""

from fractions import Fraction

import ml_dtypes  # noqa: F401
import numpy as np
from hypothesis import strategies as st

from twinrun.comparison.metrics.figures import Tolerance

FLOATS = ["float16", "bfloat16", "float32", "float64"]
SHORT_INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32"]
KERNEL_DTYPES = [*FLOATS, *SHORT_INTEGERS, "int64"]
ALL_DTYPES = [*KERNEL_DTYPES, "uint64", "float8_e4m3fn", "float8_e5m2", "bool"]


def random_array(rng, dtype, size, style):
    """`bits` covers a type's whole finite range; `small` gives ties and equal elements."""
    if dtype == "bool":
        return rng.integers(0, 2, size).astype(bool)
    if style == "bits":
        array = np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype).copy()
        with np.errstate(invalid="ignore"):
            array[~np.isfinite(array.astype(np.float64))] = 0
        return array
    if style == "small" or "float" not in dtype:
        return rng.integers(0, 4, size).astype(dtype)
    return rng.standard_normal(size).astype(dtype)


@st.composite
def array_pairs(draw, dtypes, sizes):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, style = draw(sizes), draw(st.sampled_from(["bits", "small", "normal"]))
    dtype = draw(st.sampled_from(dtypes))
    other = draw(st.just(dtype) | st.sampled_from(dtypes))
    baseline, candidate = (random_array(rng, each, size, style) for each in (dtype, other))
    if other == dtype:
        unchanged = rng.random(size) < draw(st.sampled_from([0, 0.5, 0.999, 1]))
        candidate[unchanged] = baseline[unchanged]
    return baseline, candidate


def tolerances(rescaled):
    scales = [(1.0, 0.0), (2 / 255, -1.0), (0.25, 0.0)] if rescaled else [(1.0, 0.0)]
    return st.builds(
        lambda atol, rtol, scale, cosine: Tolerance(atol, rtol, *scale, cosine),
        st.sampled_from([0.0, 0.03, 1.0, 100.0, 2.0**60]),
        st.sampled_from([0.0, 0.03, 0.5]),
        st.sampled_from(scales),
        st.booleans(),
    )


def fractions(array):
    wide = array if array.dtype.kind in "iu" else array.astype(np.float64)
    return [Fraction(value) for value in wide.tolist()]


def close(measured, exact):
    return abs(Fraction(measured) - exact) <= abs(exact) / 10**12
