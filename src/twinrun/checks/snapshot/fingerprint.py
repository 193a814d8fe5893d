"""One pass over a tensor's values, giving all that a snapshot keeps of them."""

import json
import math
from collections.abc import Sequence
from functools import cache
from typing import Annotated

import numpy as np
import xxhash
from msgspec import Meta, Struct

from twinrun.base.errors import UnreadableError
from twinrun.base.threads import thread_pool
from twinrun.checks.snapshot.sketch import CHUNK, SketchSums
from twinrun.comparison.metrics.block import measure_block
from twinrun.comparison.metrics.figures import Tolerance
from twinrun.comparison.metrics.measure import Progress
from twinrun.tensors.dtypes import STRING, Array, dtype_name
from twinrun.tensors.tensor import Tensor

DIGITS = 10
"""Kept of the norm and the sum, whose last digits could vary with the processor."""
_SAFE_EXPONENT = 400  # Squares of magnitudes within 2 ** ±400 sum safely in float64.
_DIGESTED_AS_STORED = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


class Places(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a tensor holds NaNs, or where it holds which infinities."""

    count: Annotated[int, Meta(gt=0)]
    digest: str


class Fingerprint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`norm`, `sum` and `sketch` cover the finite values, in units of 2 ** `exponent`."""

    digest: str
    """Empty if the values do not fit the dtype that they were to be digested as."""
    norm: Annotated[float, Meta(ge=0)]
    sum: float
    exponent: Annotated[int, Meta(ge=-1100, le=1100)] = 0
    nans: Places | None = None
    infinities: Places | None = None
    sketch: bytes
    """Little-endian float64, in full: the differences sought are far below the values."""

    @property
    def numbers(self) -> Array:
        return np.frombuffer(self.sketch, "<f8")


def fingerprint_all(
    tensors: Sequence[tuple[Tensor, str]], progress: Progress | None
) -> list[Fingerprint | UnreadableError]:
    """`fingerprint` of each tensor and dtype, in order."""
    total, done = sum(tensor.size for tensor, _ in tensors), 0
    outcomes: list[Fingerprint | UnreadableError] = []
    pool = thread_pool()
    try:
        started = [pool.submit(fingerprint, tensor, dtype) for tensor, dtype in tensors]
        for (tensor, _), future in zip(tensors, started, strict=True):
            try:
                outcomes.append(future.result())
            except UnreadableError as error:
                outcomes.append(error)
            done += tensor.size
            if progress:
                progress(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


@np.errstate(all="ignore")
def fingerprint(tensor: Tensor, dtype: str) -> Fingerprint:
    """The digest is the one that these values would have if they were stored as `dtype`."""
    if tensor.dtype == STRING:
        return _text_fingerprint(tensor)
    digest = _Digest(dtype)
    parts = 2 if "complex" in tensor.dtype else 1
    kind = _ByteSums if tensor.dtype in ("uint8", "int8", "bool") else _FloatSums
    sums = kind(tensor.size * parts)
    read = 0
    for block in tensor.values.blocks(0, tensor.size, kind.BLOCK // parts):
        values = _in_plain_type(block, tensor)
        if values.dtype.kind in "fc":
            values = digest.take_non_finite(values + 0, read)  # Adding 0 turns -0.0 into 0.0.
        digest.add(values)
        sums.add(values)
        read += block.size
    tensor.values.verify()
    if read != tensor.size:
        raise UnreadableError(f"{tensor.path or tensor.name} ended early. Save it again.")
    return Fingerprint(
        digest=digest.text(),
        norm=float(f"{math.sqrt(sums.squares):.{DIGITS}g}"),
        sum=float(f"{sums.total:.{DIGITS}g}"),
        exponent=sums.exponent,
        nans=digest.nans.result(),
        infinities=digest.infinities.result(),
        sketch=sums.slots.sketch().astype("<f8").tobytes(),
    )


def _text_fingerprint(tensor: Tensor) -> Fingerprint:
    """Strings are equal or not, so they have a digest and no sketch."""
    digest = xxhash.xxh3_128()
    for block in tensor.values.blocks(0, tensor.size, CHUNK):
        digest.update(json.dumps(block.tolist()).encode())
    tensor.values.verify()
    return Fingerprint(digest=digest.hexdigest(), norm=0, sum=0, sketch=b"")


@cache
def _plain_type(dtype: str) -> np.dtype[np.generic]:
    """A NumPy type that holds every value of `dtype`. Digests are taken over it."""
    if dtype in _DIGESTED_AS_STORED or dtype in ("float64", "complex128"):
        return np.dtype(dtype)
    return np.dtype("uint8" if dtype == "bool" else "complex64" if "complex" in dtype else "f4")


def _in_plain_type(block: Array, tensor: Tensor) -> Array:
    name = dtype_name(block.dtype)
    if name == "bool":
        return np.minimum(block.view(np.uint8), 1)
    if block.itemsize > _plain_type(name).itemsize:
        raise UnreadableError(
            f"{tensor.name} is {name}, whose bits differ between machines. Save it as float64."
        )
    return block.astype(_plain_type(name), copy=False)


class _PlaceDigest:
    def __init__(self) -> None:
        self._count = 0
        self._hash = xxhash.xxh3_64()

    def add(self, positions: Array, values: Array | None = None) -> None:
        self._count += positions.size
        columns = [positions] if values is None else [positions, values.real, values.imag]
        self._hash.update(np.column_stack(columns).astype("<f8").tobytes())

    def result(self) -> Places | None:
        return Places(self._count, self._hash.hexdigest()) if self._count else None


class _Digest:
    """XXH3-128 of the little-endian values, with zeros for those that are not finite."""

    def __init__(self, dtype: str) -> None:
        self.nans, self.infinities = _PlaceDigest(), _PlaceDigest()
        self._type = _plain_type(dtype).newbyteorder("<")
        self._hash = xxhash.xxh3_128()
        self._fits = True

    def take_non_finite(self, values: Array, start: int) -> Array:
        """Note where the NaNs and infinities are, and put zeros there."""
        finite = np.isfinite(values)
        if not finite.all():
            nan = np.isnan(values)
            infinite = ~(finite | nan)
            self.nans.add(np.flatnonzero(nan) + start)
            self.infinities.add(np.flatnonzero(infinite) + start, values[infinite])
            values[~finite] = 0
        return values

    def add(self, values: Array) -> None:
        if values.dtype != self._type:
            if (values.dtype.kind == "c") != (self._type.kind == "c"):
                self._fits = False
                return
            cast = values.astype(self._type)
            # The first test misses int64 rounded to float64, and the second a wrapped sign.
            self._fits &= bool(
                (cast == values).all() and (cast.astype(values.dtype) == values).all()
            )
            values = cast
        self._hash.update(values.data)

    def text(self) -> str:
        whole = self._hash.copy()
        for mark, places in (("nan", self.nans.result()), ("inf", self.infinities.result())):
            if places:
                whole.update(f"{mark}{places.digest}".encode())
        return whole.hexdigest() if self._fits else ""


class _ByteSums:
    """The sums of 8-bit values, in integers: the same results as in float64, and faster."""

    BLOCK = 4 * CHUNK
    exponent = 0

    def __init__(self, size: int) -> None:
        self.slots = SketchSums(size, "int16")
        self.total = self.squares = 0
        self._wide = np.empty(min(size, self.BLOCK), np.int16)

    def add(self, values: Array) -> None:
        wide = self._wide[: values.size]
        np.copyto(wide, values)
        # Adding 64 rows cannot overflow int16, and is far faster than a sum that widens.
        columns = wide if wide.size % 64 else wide.reshape(64, -1).sum(0, np.int16)
        self.total += int(columns.sum(dtype=np.int64))
        self.squares += int(measure_block(values, values, Tolerance(), 0).squared_baseline)
        self.slots.add(wide)


class _FloatSums:
    BLOCK = CHUNK

    def __init__(self, size: int) -> None:
        self.slots = SketchSums(size, "float64")
        self.total = self.squares = self._peak = 0.0
        self.exponent = 0
        self._wide, self._squared = np.empty((2, min(size, CHUNK)))

    def add(self, values: Array) -> None:
        parts = values.view(values.real.dtype)
        wide = self._wide[: parts.size]
        np.copyto(wide, parts)
        if parts.dtype == np.float64:
            self._make_room(max(float(wide.max()), -float(wide.min())))
        if self.exponent:
            np.ldexp(wide, -self.exponent, out=wide)
        self.total += float(wide[:: parts.size // values.size].sum())
        self.squares += float(np.square(wide, out=self._squared[: wide.size]).sum())
        self.slots.add(wide)

    def _make_room(self, peak: float) -> None:
        """Change units, by a power of two, where squares would overflow or vanish."""
        self._peak = max(self._peak, peak)
        exponent = math.frexp(self._peak)[1]
        exponent = 0 if abs(exponent) < _SAFE_EXPONENT else exponent
        if shift := self.exponent - exponent:
            self.slots.scale(shift)
            self.total = math.ldexp(self.total, shift)
            self.squares = math.ldexp(self.squares, 2 * shift)
            self.exponent = exponent
