"""Pairs that lie in small files, which cost more to open than to measure."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from twinrun.comparison.metrics.block import measure_block
from twinrun.comparison.metrics.figures import Metrics, Tolerance
from twinrun.sources.storage.ahead import Whole, read_ahead
from twinrun.sources.storage.records import File
from twinrun.sources.storage.source import SMALL
from twinrun.sources.values.stored import ContiguousValues
from twinrun.tensors.dtypes import Array, canonical
from twinrun.tensors.tensor import Tensor, Values


def measure_small_files(
    tasks: Sequence[tuple[Tensor, Tensor, Tolerance]], sizes: Sequence[int]
) -> Iterator[Metrics | None]:
    """None for a task that must go the usual way, which also tells what is wrong with it."""
    files = read_ahead(_location(side.values) for task in tasks for side in task[:2])
    for (old, new, tolerance), size in zip(tasks, sizes, strict=True):
        b, c = _elements(old.values, next(files), size), _elements(new.values, next(files), size)
        try:
            yield None if b is None or c is None else measure_block(b, c, tolerance, 0)
        except OverflowError:
            yield None


def _location(values: Values) -> str:
    if type(values) is ContiguousValues and type(record := values.record) is File:
        return record.location if record.size <= SMALL else ""
    return ""


def _elements(values: Values, file: Whole | None, size: int) -> Array | None:
    if not (file and size and type(values) is ContiguousValues):
        return None
    record = cast(File, values.record)
    if file[1] != record.modified or len(file[0]) != record.size:
        return None
    return canonical(np.frombuffer(file[0], values.dtype, size, values.offset))
