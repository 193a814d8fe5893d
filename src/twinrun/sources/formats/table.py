"""Every format, in the order in which they are tried. A reader is imported when first needed."""

import re
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import cast

from twinrun.sources.entries import Entry
from twinrun.sources.formats.file import InputFile

_Read = Callable[[InputFile], list[Entry]]


class Format:
    def __init__(
        self, name: str, reader: str, suffixes: str, signature: bytes = b"", by_suffix: bytes = b""
    ) -> None:
        self.name = name
        self.reader = reader
        """`module:function` in this package. The function takes an InputFile, and gives entries."""
        self.suffixes = frozenset(suffixes.split())
        """They promise tensors: such a file is an error if no format claims it."""
        self.signature = signature
        """A pattern for the first bytes, which claims a file of any name."""
        self.by_suffix = by_suffix
        """A looser pattern, which claims a file that has one of the suffixes."""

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

UNMISTAKABLE = (
    Format("npy", "npy:read", ".npy", rb"\x93NUMPY"),
    Format("zip", "zipped:read", ".npz", rb"PK(\x03\x04|\x05\x06)"),
    Format("safetensors", "safetensors:read", ".safetensors", rb'.{4}\0{4}\{\s*(["}]|\Z)'),
    Format("torch", "pickles.files:read", "", _LEGACY_TORCH),
)
"""Raw values never begin as these do, so `--read-as` does not turn them into raw values."""
RAW = Format("raw", "raw:read", ".bin .raw")
OTHERS = (
    Format("png", "pictures:read", ".png", rb"\x89PNG\r\n"),
    Format("jpeg", "pictures:read", ".jpg .jpeg", rb"\xff\xd8\xff[\xc0-\xfe]"),
    Format("gif", "pictures:read", ".gif", rb"GIF8[79]a"),
    Format("webp", "pictures:read", ".webp", rb"RIFF.{4}WEBP"),
    Format("bmp", "pictures:read", ".bmp", rb"BM.{4}\0{4}.{2}\0\0.\0{3}"),
    Format("video", "videos:read_mp4", ".mp4 .m4v .mov", rb".{4}ftyp"),
    Format("video", "videos:read_matroska", ".mkv .webm", rb"\x1aE\xdf\xa3"),
    Format("video", "videos:read_avi", ".avi", rb"RIFF.{4}AVI "),
    Format("pickle", "pickles.files:read", ".pkl .pickle", _PICKLE, by_suffix=ANY),
    Format("pickle", "pickles.files:read", ".pt .pth .ckpt", by_suffix=rb"\x80"),
    Format("onnx", "onnx:read", ".pb .tensorproto", by_suffix=ANY),
    Format("polygraphy", "polygraphy:read", "", _POLYGRAPHY),
)
TENSOR_SUFFIXES = frozenset().union(*(known.suffixes for known in (*UNMISTAKABLE, *OTHERS)))
