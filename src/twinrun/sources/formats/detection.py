"""Telling a file's format by its content.

The suffix counts where a format has no signature, and in deciding whether a file that no
format claims is an error or merely not a tensor file.
"""

import re

from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.table import OTHERS, RAW, TENSOR_SUFFIXES, UNMISTAKABLE, Format

LFS_POINTER = b"version https://git-lfs"
_UNSUPPORTED = {".h5", ".hdf5", ".gguf", ".mat", ".distcp", ".joblib", ".tif", ".tiff", ".exr"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".lz4"}
_TEXT = {
    *(".txt", ".log", ".out", ".err", ".md", ".csv", ".tsv", ".py", ".sh", ".html", ".xml"),
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".cfg", ".ini"),
}
_BARELY_BEGUN_JSON = rb'[\[{][\s{]*("\w*"?)?'
_PYTHON_PATH_FILE = rb"[#/.\w][^\0-\x08\x0e-\x1f]{4,}"


def format_of(file: InputFile) -> Format | None:
    """None for a file that holds no tensors. Raises Refusal for one that should, and does not."""
    head, suffix = file.source.head, file.suffix
    if suffix in _UNSUPPORTED and not head.startswith(b"\x93NUMPY"):
        raise Refusal(
            f"{suffix} files are not supported. Save the tensors as safetensors, npz or .pt, "
            "or leave the file out with --exclude."
        )
    for known in UNMISTAKABLE:
        if known.claims(head, suffix):
            return known
    if head.startswith(LFS_POINTER):
        raise Refusal("it is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it.")
    if suffix not in TENSOR_SUFFIXES and suffix not in _TEXT and file.hints.find():
        return RAW
    for known in OTHERS:
        if known.claims(head, suffix):
            return known
    _refuse_if_tensors_were_promised(file)
    return None


def _refuse_if_tensors_were_promised(file: InputFile) -> None:
    head, suffix = file.source.head, file.suffix
    promising = TENSOR_SUFFIXES | RAW.suffixes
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
    if suffix in _COMPRESSED and file.relative[: -len(suffix)].lower().endswith(tuple(promising)):
        raise Refusal("it is compressed as a whole. Unpack it first.")
