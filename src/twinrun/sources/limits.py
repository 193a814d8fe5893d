"""What one file may ask of the reader. Each limit lies far above real use."""

import math
from collections.abc import Sequence

from msgspec import Struct

from twinrun.sources.entries import Refusal, damaged

MIB = 1 << 20
GIB = 1 << 30
MAX_AXES = 32


class FileLimit(Struct, frozen=True):
    most: int
    of: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise self.refusal()

    def refusal(self) -> Refusal:
        return Refusal(
            f"it is past the limit of {self.most:,} {self.of}. "
            "Save it in smaller or plainer parts, or use --exclude."
        )


HEADER_BYTES = FileLimit(64 * MIB, "bytes of header")
NPY_HEADER_BYTES = FileLimit(256 << 10, "bytes of npy header")
PICKLE_BYTES = FileLimit(256 * MIB, "bytes of pickle, large arrays apart")
PICKLE_STEPS = FileLimit(4_000_000, "pickle instructions")
STORAGE_STEPS = FileLimit(256, "instructions in a pickled storage's header")
NESTING = FileLimit(100, "levels of nesting")
CONTAINERS = FileLimit(300_000, "containers")
OBJECTS = FileLimit(1_000_000, "objects in containers")
TENSORS = FileLimit(250_000, "tensors in one file")
NAME_CHARACTERS = FileLimit(64 * MIB, "characters in all keys")
INFLATED_BYTES = FileLimit(64 * GIB, "bytes after decompression")
UNPACKED_BYTES = FileLimit(64 * GIB, "bytes unpacked or downloaded for one run")
ARCHIVE_DEPTH = FileLimit(2, "archives within one another inside a run")
MEMBERS = FileLimit(250_000, "members in an archive")
EXPANDED_BYTES = FileLimit(32 * GIB, "bytes in expanded views and sparse tensors")
SPARSE_VALUES = FileLimit(1 << 24, "stored values in a sparse tensor")
PIXELS = FileLimit(1 << 26, "pixels in a picture or a frame")
VIDEO_PIXELS = FileLimit(1 << 38, "pixels in a video")
PROTOBUF_BYTES = FileLimit(512 * MIB, "bytes in an ONNX tensor file")


def checked_shape(shape: object) -> tuple[int, ...]:
    """A shape from a file, which NumPy can hold even when it has no elements."""
    if not isinstance(shape, Sequence) or len(shape) > MAX_AXES:
        raise damaged(f"a shape is not a list of at most {MAX_AXES} sizes")
    if not all(type(size) is int and 0 <= size < 1 << 63 for size in shape):
        raise damaged("a shape holds something other than sizes")
    if math.prod(filter(None, shape)) >= 1 << 58:
        raise Refusal(f"the shape {list(shape)} is past the limit of 2^58 elements. Use --exclude.")
    return tuple(shape)
