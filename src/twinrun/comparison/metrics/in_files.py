"""Pairs whose values lie in local files. The kernel reads those itself, without NumPy."""

import struct
from collections.abc import Sequence
from functools import reduce
from operator import xor

from zlib_ng import zlib_ng

from twinrun.comparison.metrics import block
from twinrun.comparison.metrics.figures import Metrics, Spot, Tolerance, merge
from twinrun.sources.storage.records import File, Part
from twinrun.sources.values.stored import ContiguousValues
from twinrun.sources.values.strided import TiledValues
from twinrun.tensors.dtypes import dtype_name, item_size
from twinrun.tensors.tensor import Values

Span = tuple[Values, Values, int, int, int, Tolerance]
"""Both sides, the elements to start and stop at, and how many make a block."""
Side = tuple[str, int, int, int, int, bool]
"""A file, its size and time, the values' offset and type, and whether a CRC is wanted."""

if block.kernel:
    block.kernel.borrow_crc32(zlib_ng.__file__)


def measure_in_files(spans: Sequence[Span]) -> list[Metrics | None]:
    """None for a span that is empty, or must go through Python, which tells what is wrong."""
    if not block.kernel:
        return [None] * len(spans)
    requests = [
        (b := _side(baseline)) and (c := _side(candidate)) and (b, c, start, stop, size, tolerance)
        for baseline, candidate, start, stop, size, tolerance in spans
    ]
    results = block.kernel.measure_files(requests, Metrics, Spot)
    for (baseline, candidate, start, stop, _, _), result in zip(spans, results, strict=True):
        if result and (result[1] or result[2]):  # A true CRC of 0 is only taken again, by `verify`.
            _note_crc(baseline, start, stop, result[1])
            _note_crc(candidate, start, stop, result[2])
    return [result and merge(result[0]) for result in results]


def measure_tile(
    old: TiledValues, new: TiledValues, start: int, stop: int, size: int, tolerance: Tolerance
) -> Metrics | None:
    """As `measure_in_files`, for one whole tile."""
    sides, shapes, lasts = [], [], []
    for values in (old, new):
        offset, axes = values.layout(start)
        side = _side(ContiguousValues(values.view.record, offset, values.view.dtype))
        if not (side and block.kernel):
            return None
        sides.append((*side[:-1], side[-1] and values.view.is_dense()))
        shapes.append(b"".join(struct.pack("3q", *axis) for axis in axes))
        lasts.append(offset + sum((length - 1) * stride for length, stride, _ in axes))
    request = (*sides, start, stop, size, tolerance, *shapes)
    (result,) = block.kernel.measure_files([request], Metrics, Spot)
    if not result:
        return None
    for values, side, last, crc in zip((old, new), sides, lasts, result[1:], strict=True):
        if side[-1]:
            _note_tile(values, last, crc)
    return merge(result[0])


def verify_the_rest(*sides: Values) -> None:
    """Of a pair that was measured here whole. The kernel has seen that its files are unchanged."""
    for values in sides:
        if not (type(values) is ContiguousValues and type(values.record) is File):
            values.verify()


def _side(values: Values) -> Side | None:
    if type(values) is not ContiguousValues:
        return None
    record, offset, dtype, wants_crc = values.record, values.offset, values.dtype, False
    while type(record) is Part:
        wants_crc |= record.crc is not None
        offset, record = offset + record.offset, record.parent
    if not isinstance(dtype, str):
        dtype = dtype_name(dtype) if dtype.isnative else "swapped"
    if type(record) is not File or (kind := block.KERNEL_TYPES.get(dtype)) is None:
        return None
    return record.location, record.size, record.modified, offset, kind, wants_crc


def _note_crc(values: Values, start: int, stop: int, crc: int) -> None:
    assert type(values) is ContiguousValues
    record, offset, width = values.record, values.offset, item_size(values.dtype)
    while type(record) is Part:
        record.note(offset + start * width, offset + stop * width, crc)
        offset, record = offset + record.offset, record.parent


def _note_tile(values: TiledValues, last: int, crc: int) -> None:
    """The tiles of a dense view fill one range. A CRC is linear, so their shares add up to its."""
    view, count = values.view, values.starts[-1]
    after = view.offset + (count - 1) * item_size(view.dtype) - last
    values.crc_shares[last] = zlib_ng.crc32_combine(crc, 0, after)
    if len(values.crc_shares) == len(values.tiles):
        whole = reduce(xor, values.crc_shares.values())
        _note_crc(ContiguousValues(view.record, view.offset, view.dtype), 0, count, whole)
