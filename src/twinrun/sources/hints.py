"""`--read-as GLOB=DTYPE[:SHAPE]`: the type and shape that a file does not record."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from twinrun.base.errors import TwinrunError, suggestion

NUMPY_TYPES = (
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
NARROW_TYPES = ("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "int4", "uint4", "int2", "uint2")
"""Of less than a byte."""
ML_TYPES = (
    *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("float8_e8m0fnu", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"),
    *NARROW_TYPES,
)
_SHORT_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}
_EXAMPLE = "Write it as GLOB=DTYPE or GLOB=DTYPE:SHAPE, such as '*.bin=float16:1x3x224x224'."


class Hint(Struct, frozen=True):
    glob: str
    dtype: str
    shape: tuple[int, ...] | None = None
    """One size may be -1: whatever the file's length leaves."""


def parse_hint(text: str) -> Hint:
    glob, _, rest = (part.strip() for part in text.rpartition("="))
    dtype, colon, sizes = (part.strip() for part in rest.lower().partition(":"))
    if not glob or not dtype:
        raise TwinrunError(f"--read-as '{text}' lacks a glob or a dtype. {_EXAMPLE}")
    dtype = _SHORT_NAMES.get(dtype, re.sub(r"^(torch|numpy|np)\.", "", dtype))
    if dtype not in (known := NUMPY_TYPES + ML_TYPES):
        raise TwinrunError(f"--read-as '{text}': unknown dtype. {suggestion(dtype, known)}")
    if not colon:
        return Hint(glob, dtype)
    parts = re.split(r"\s*[x,]\s*", sizes.strip("[]() "))
    if not all(re.fullmatch(r"-1|[0-9]{1,18}", part) for part in parts) or parts.count("-1") > 1:
        raise TwinrunError(f"--read-as '{text}': the shape is not a list of sizes. {_EXAMPLE}")
    return Hint(glob, dtype, tuple(map(int, parts)))


class FileHints(Struct):
    """The hints, with the names by which a glob may mean one file."""

    hints: Sequence[Hint] = ()
    stem: str = ""
    paths: tuple[str, ...] = ()
    used: set[str] = set()
    """The globs that have fitted a file, shared by all the files of a run."""

    def under(self, key: str) -> "FileHints":
        """For a file that is embedded in this one under `key`."""
        return FileHints(self.hints, f"{self.stem}:{key}", (self.stem, *self.paths), self.used)

    def find(self, key: str = "", ending: str = "") -> Hint | None:
        """The first hint that fits, among those whose glob has that ending."""
        if not self.hints:
            return None
        names = [f"{self.stem}:{key}", self.stem, *self.paths] if key else [self.stem, *self.paths]
        for hint in self.hints:
            fits = any(name == hint.glob or fnmatchcase(name, hint.glob) for name in names)
            if fits and hint.glob.lower().endswith(ending):
                self.used.add(hint.glob)
                return hint
        return None
