"""Telling a file's format by its content.

The suffix counts where a format has no signature, and in deciding whether a file that no
format claims is an error or merely not a tensor file.
"""

import re
from collections.abc import Iterable

from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.table import (
    ARCHIVE_SUFFIXES,
    OTHERS,
    RAW,
    TENSOR_SUFFIXES,
    UNMISTAKABLE,
    Format,
)

LFS_POINTER = b"version https://git-lfs"
_UNSUPPORTED = {".mat", ".joblib", ".tif", ".tiff", ".exr"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".lz4"}
_TEXT = {
    *(".txt", ".log", ".out", ".err", ".md", ".csv", ".tsv", ".py", ".sh", ".html", ".xml"),
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".cfg", ".ini"),
}
_BARELY_BEGUN_JSON = rb'[\[{][\s{]*("\w*"?)?'
_PYTHON_PATH_FILE = rb"[#/.\w][^\0-\x08\x0e-\x1f]{4,}"


def format_of(file: InputFile, requested: Iterable[Format] = ()) -> Format | None:
    """None for a file that holds no tensors. Raises Refusal for one that should, and does not."""
    head, suffix = file.source.head, file.suffix
    if suffix in _UNSUPPORTED and not head.startswith(b"\x93NUMPY"):
        raise Refusal(
            f"{suffix} files are not supported. Save the tensors as safetensors, npz or .pt, "
            "or leave the file out with --exclude."
        )
    if suffix == ".distcp":
        raise Refusal(
            "it is one part of a distributed checkpoint. Give the folder, with the .metadata "
            "that is written last, and that `cp *` leaves behind."
        )
    for known in UNMISTAKABLE:
        if known.claims(head, suffix):
            return known
    if head.startswith(LFS_POINTER):
        raise Refusal("it is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it.")
    if file.hints.hints and suffix not in TENSOR_SUFFIXES:
        # `*=bfloat16` is not meant for logs, but `*.out=float32` is.
        file.raw_hint = file.hints.find(ending=suffix if suffix in _TEXT else "")
        if file.raw_hint:
            return RAW
    for known in (*OTHERS, *requested):
        if known.claims(head, suffix):
            return known
    _refuse_if_tensors_were_promised(file)
    return None


def _refuse_if_tensors_were_promised(file: InputFile) -> None:
    head, suffix = file.source.head, file.suffix
    promising = TENSOR_SUFFIXES.union(RAW.suffixes)
    if not head and (suffix in promising or suffix == ".json"):
        raise damaged("it is empty")
    if suffix == ".json" and re.fullmatch(_BARELY_BEGUN_JSON, head):
        raise damaged("it is cut short")
    if suffix in RAW.suffixes:
        raise Refusal(
            "it is in no known format. If it holds raw values, give their type and shape, as in "
            f"--read-as '*{suffix}=float32:1x3x224x224'; if not, leave it out with --exclude."
        )
    if suffix in promising and not (suffix == ".pth" and re.fullmatch(_PYTHON_PATH_FILE, head)):
        raise damaged(f"it is damaged, or not a {suffix} file: it begins {head[:16]!r}")
    packed = tuple(promising.difference(ARCHIVE_SUFFIXES))
    if suffix in _COMPRESSED and file.relative[: -len(suffix)].lower().endswith(packed):
        raise Refusal("it is compressed as a whole. Unpack it first.")
