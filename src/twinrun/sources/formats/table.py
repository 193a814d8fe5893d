"""Every format, in the order in which they are tried. A reader is imported when first needed."""

import re
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import cast

from msgspec import Struct

from twinrun.sources.entries import Entry
from twinrun.sources.formats.file import InputFile

_Read = Callable[[InputFile], list[Entry]]


class Format(Struct, frozen=True, eq=False, dict=True):
    name: str
    reader: str
    """`module:function` in this package. The function takes an InputFile, and gives entries."""
    suffixes: tuple[str, ...]
    """They promise tensors: such a file is an error if no format claims it."""
    signature: bytes = b""
    """A pattern for the first bytes, which claims a file of any name."""
    by_suffix: bytes = b""
    """A looser pattern, which claims a file that has one of the suffixes."""
    keeps_order: bool = True
    """Whether its keys are in the order in which they were saved."""
    edition: int = 1
    """See `Tensor.edition`."""
    needs_naming: bool = False
    """Of those on request: it is read only when asked for by its name."""

    def claims(self, head: bytes, suffix: str) -> bool:
        if self.signature and self._signed(head):
            return True
        return suffix in self.suffixes and bool(self.by_suffix and re.match(self.by_suffix, head))

    @cached_property
    def _signed(self) -> Callable[[bytes], object]:
        return re.compile(self.signature, re.DOTALL).match

    @cached_property
    def read(self) -> _Read:
        module, function = self.reader.split(":")
        return cast(_Read, getattr(import_module(f"{__package__}.{module}"), function))


ANY = rb"(?s)."
_LEGACY_TORCH = rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19|L119547037146038801333356L"
_PICKLE = rb"\x80([\x04\x05]\x95.{4}\0{4}|[\x02\x03]([}\]]q\0|c[\w.]+\n))"
_POLYGRAPHY = rb'\s*(\{\s*"lst"\s*:|[\[{].*"(array|tensor)":\s*"(k05VTVBZ|UEsD|\\u0093NUMPY))'

_DISTRIBUTED = rb"\x80.{1,16}torch\.distributed\.checkpoint\.metadata.{1,4}Metadata"
_ANSWERS = rb'(\xef\xbb\xbf)?\s*[\[{].*"(choices|custom_id)"\s*:'
_UNTOLD = rb"\s*\Z|\xff\xfe|\xfe\xff"  # Empty, or UTF-16, in which no signature fits.
_LINES = (".jsonl", ".ndjson")
_PROSE = (".txt", ".log", ".out", ".err", ".md")
_TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVE_SUFFIXES = (".zip", *_TARS)

UNMISTAKABLE = (
    Format("npy", "npy:read", (".npy",), rb"\x93NUMPY"),
    Format("zip", "packed:read_zip", (".npz", ".zip"), rb"PK(\x03\x04|\x05\x06)"),
    Format(
        "safetensors",
        "safetensors:read",
        (".safetensors",),
        rb'.{4}\0{4}\{\s*(["}]|\Z)',
        keeps_order=False,
    ),
    Format("torch", "pickles.files:read", (), _LEGACY_TORCH),
)
"""Raw values never begin as these do, so `--read-as` does not turn them into raw values."""
RAW = Format("raw", "raw:read", (".bin", ".raw"))
OTHERS = (
    Format("png", "pictures:read", (".png",), rb"\x89PNG\r\n"),
    Format("jpeg", "pictures:read", (".jpg", ".jpeg"), rb"\xff\xd8\xff[\xc0-\xfe]"),
    Format("gif", "pictures:read", (".gif",), rb"GIF8[79]a"),
    Format("webp", "pictures:read", (".webp",), rb"RIFF.{4}WEBP"),
    Format("bmp", "pictures:read", (".bmp",), rb"BM.{4}\0{4}.{2}\0\0.\0{3}"),
    Format("video", "videos:read_mp4", (".mp4", ".m4v", ".mov"), rb".{4}ftyp"),
    Format("video", "videos:read_matroska", (".mkv", ".webm"), rb"\x1aE\xdf\xa3"),
    Format("video", "videos:read_avi", (".avi",), rb"RIFF.{4}AVI "),
    Format("wav", "audio:read", (".wav",), rb"(RIFF|RF64).{4}WAVE", edition=2),
    Format("flac", "audio:read", (".flac",), rb"fLaC[\0\x80]", by_suffix=rb"ID3", edition=2),
    Format("gguf", "gguf:read", (".gguf",), rb"GGUF.\0\0.", edition=2),
    Format(
        "hdf5", "hdf5:read", (".h5", ".hdf5"), rb"\x89HDF\r\n", ANY, keeps_order=False, edition=2
    ),
    Format("dcp", "distributed:read", (), _DISTRIBUTED, edition=2),
    Format("pickle", "pickles.files:read", (".pkl", ".pickle"), _PICKLE, by_suffix=ANY),
    Format("pickle", "pickles.files:read", (".pt", ".pth", ".ckpt"), by_suffix=rb"\x80"),
    Format("onnx", "onnx:read", (".pb", ".tensorproto"), by_suffix=ANY),
    Format("polygraphy", "polygraphy:read", (), _POLYGRAPHY),
    Format("tar", "packed:read_tar", _TARS, rb".{257}ustar", by_suffix=ANY),
)
ON_REQUEST = (
    Format(
        "generations", "generations:read", _LINES, _ANSWERS, _UNTOLD, edition=2, needs_naming=True
    ),
    Format("json", "tables.trees:read_json", (".json",), by_suffix=ANY, edition=2),
    Format("jsonl", "tables.trees:read_lines", _LINES, by_suffix=ANY, edition=2),
    Format("csv", "tables.columns:read_delimited", (".csv", ".tsv"), by_suffix=ANY, edition=2),
    Format("parquet", "tables.columns:read_parquet", (".parquet",), by_suffix=ANY, edition=2),
    Format("text", "tables.prose:read", _PROSE, by_suffix=ANY, edition=2),
)
"""Tables and text. Only `with_rows_of` reads them."""
TABLES_AND_TEXT = tuple(known for known in ON_REQUEST if not known.needs_naming)
TENSOR_SUFFIXES = frozenset().union(*(known.suffixes for known in (*UNMISTAKABLE, *OTHERS)))
