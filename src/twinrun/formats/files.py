"""Telling a file's format by its content, and handing it to that format's reader."""

from twinrun.formats.archive import Archive
from twinrun.formats.entries import Entry, Refusal, damaged
from twinrun.formats.hints import FileHints
from twinrun.formats.npy import MAGIC, read_npy, read_npz
from twinrun.formats.source import Source

Found = tuple[str, list[Entry]]
_NOTHING: Found = ("", [])
TENSOR_SUFFIXES = frozenset((".pt", ".pth", ".npy", ".npz", ".safetensors", ".bin", ".ckpt"))


def read_source(source: Source, suffix: str, hints: FileHints) -> Found:
    head = source.head
    if head.startswith(MAGIC):
        return "npy", read_npy(source, hints)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = Archive(source)
        for name in archive.members:
            if name.endswith("/data.pkl") and name.count("/") == 1:
                from twinrun.formats.pickles.files import read_torch_zip

                return "torch", read_torch_zip(archive, name.removesuffix("data.pkl"))
        return "npz", read_npz(archive, hints)
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        from twinrun.formats.safetensors import read_safetensors

        return "safetensors", read_safetensors(source)
    if head.startswith(b"\x80"):
        from twinrun.formats.pickles.files import read_pickle_file

        return read_pickle_file(source)
    if suffix in TENSOR_SUFFIXES:
        raise damaged("its content is in no known format")
    return _NOTHING
