"""Bare little-endian values in C order, whose type and shape the user gives."""

import math

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.hints import NARROW_TYPES
from twinrun.sources.values.stored import ContiguousValues
from twinrun.tensors.dtypes import numpy_dtype
from twinrun.tensors.tensor import Tensor


def read(file: InputFile) -> list[Entry]:
    record, hint = file.source.record, file.raw_hint
    assert hint
    if hint.dtype in NARROW_TYPES:
        raise Refusal(f"a raw file does not say how {hint.dtype} is packed. Read it as uint8.")
    dtype = numpy_dtype(hint.dtype)
    sizes = hint.shape or (-1,)
    if not record.size and 0 not in sizes:
        raise damaged("it is empty")
    unit = math.prod(size for size in sizes if size != -1) * dtype.itemsize
    shape = tuple(record.size // max(1, unit) if size == -1 else size for size in sizes)
    if math.prod(shape) * dtype.itemsize != record.size:
        spelled = f"{hint.dtype}:{'x'.join(map(str, sizes))}" if hint.shape else hint.dtype
        needed = f"a multiple of {unit:,}" if -1 in sizes else f"{unit:,}"
        raise Refusal(
            f"it has {record.size:,} bytes, and {spelled} needs {needed}. "
            "Correct --read-as, or write the file again if it is cut short."
        )
    return [Tensor(hint.dtype, limits.checked_shape(shape), ContiguousValues(record, 0, dtype))]
