"""Telling a file's format by its content, and handing it to that format's reader.

The suffix counts where a format has no signature, and in deciding whether a file that no
reader knows is an error or merely not a tensor file. Rarer readers are imported late.
"""

import re

from twinrun.sources.formats.archive import Archive
from twinrun.sources.formats.entries import Entry, Refusal, damaged, no_values
from twinrun.sources.formats.hints import FileHints
from twinrun.sources.formats.npy import MAGIC, read_npy, read_npz
from twinrun.sources.formats.pickles.files import read_pickle_file, read_torch_zip
from twinrun.sources.formats.source import Source

Found = tuple[str | None, list[Entry]]
"""The format's name, and what the file holds."""
_NOTHING: Found = (None, [])

_PICKLES = {".pkl", ".pickle"}
_TORCH = {".pt", ".pth", ".ckpt"}
_ONNX = {".pb", ".tensorproto"}
_RAW = {".bin", ".raw"}
_SUPPORTED = {
    *(*_PICKLES, *_TORCH, *_ONNX, ".npy", ".npz", ".safetensors"),
    *(".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"),
}
_UNSUPPORTED = {".h5", ".hdf5", ".gguf", ".mat", ".distcp", ".joblib", ".tif", ".tiff", ".exr"}
_COMPRESSED = {".gz", ".bz2", ".xz", ".zst", ".lz4"}
_TEXT = {
    *(".txt", ".log", ".out", ".err", ".md", ".csv", ".tsv", ".py", ".sh", ".html", ".xml"),
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".cfg", ".ini"),
}

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
LFS_POINTER = b"version https://git-lfs"
_TORCH_PICKLE = re.compile(r"[^/]*/data\.pkl")
_LEGACY_TORCH = re.compile(
    rb"\x80.(\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19|L119547037146038801333356L", re.DOTALL
)
_PICKLE = re.compile(rb"\x80([\x04\x05]\x95.{4}\0{4}|[\x02\x03]([}\]]q\0|c[\w.]+\n))", re.DOTALL)
_PICTURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff[\xc0-\xfe]|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}.{2}\0\0.\0{3}",
    re.DOTALL,
)
_VIDEO = re.compile(
    rb"(?P<mov>.{4}ftyp)|(?P<matroska>\x1aE\xdf\xa3)|(?P<avi>RIFF.{4}AVI )", re.DOTALL
)
_POLYGRAPHY = re.compile(
    rb'\s*(\{\s*"lst"\s*:|[\[{].*"(array|tensor)":\s*"(k05VTVBZ|UEsD|\\u0093NUMPY))', re.DOTALL
)
_BARELY_BEGUN_JSON = re.compile(rb'[\[{][\s{]*("\w*"?)?')
_PYTHON_PATH_FILE = re.compile(rb"[#/.\w][^\0-\x08\x0e-\x1f]{4,}")


def read_source(source: Source, stem: str, suffix: str, hints: FileHints) -> Found:
    if suffix in _UNSUPPORTED and not source.head.startswith(MAGIC):
        raise Refusal(
            f"{suffix} files are not supported. Save the tensors as safetensors, npz or .pt, "
            "or leave the file out with --exclude."
        )
    if found := read_signed(source, suffix, hints):
        return found
    if suffix not in _SUPPORTED and suffix not in _TEXT and (hint := hints.find()):
        from twinrun.sources.formats.raw import read_raw

        return "raw", [read_raw(source.record, hint)]
    return _read_unsigned(source, suffix, hints) or _unknown(source, stem, suffix)


def read_signed(source: Source, suffix: str, hints: FileHints) -> Found | None:
    """The formats whose first bytes raw data cannot be mistaken for."""
    head = source.head
    if head.startswith(MAGIC):
        return "npy", read_npy(source, hints)
    if head.startswith(_ZIP):
        return _read_zip(Archive(source), suffix, hints)
    if head[4:9] == b"\0\0\0\0{" and head[9:].lstrip()[:1] in b'"}':
        from twinrun.sources.formats.safetensors import read_safetensors

        return "safetensors", read_safetensors(source)
    if _LEGACY_TORCH.match(head):
        return read_pickle_file(source)
    if head.startswith(LFS_POINTER):
        raise Refusal("it is a Git LFS pointer, not the data. Run `git lfs pull` to fetch it.")
    return None


def _read_zip(archive: Archive, suffix: str, hints: FileHints) -> Found:
    pickles = [n for n in archive.members if "/data.pkl" in n and _TORCH_PICKLE.fullmatch(n)]
    if len(pickles) == 1:
        return "torch", read_torch_zip(archive, pickles[0].removesuffix("data.pkl"))
    if not pickles and (suffix == ".npz" or any(n.endswith(".npy") for n in archive.members)):
        return "npz", read_npz(archive, hints)
    if pickles or suffix in _SUPPORTED or suffix in _RAW:
        raise Refusal(
            "it is a zip file, but not one that torch.save or numpy.savez wrote. "
            "If it is an exported program, leave it out with --exclude; if not, write it again."
        )
    return _NOTHING


def _read_unsigned(source: Source, suffix: str, hints: FileHints) -> Found | None:
    head = source.head
    if not head:
        return None
    if _PICTURE.match(head):
        from twinrun.sources.formats.pictures import read_picture

        return read_picture(source)
    if video := _VIDEO.match(head):
        from twinrun.sources.formats.videos import read_video

        frames = read_video(source, str(video.lastgroup))
        if not frames and suffix in _SUPPORTED:
            raise no_values("it has no video frames")
        return "video", frames
    if _PICKLE.match(head) or suffix in _PICKLES or (suffix in _TORCH and head[0] == 0x80):
        return read_pickle_file(source)
    if suffix in _ONNX:
        from twinrun.sources.formats.onnx import read_onnx

        return "onnx", read_onnx(source)
    if _POLYGRAPHY.match(head):
        from twinrun.sources.formats.polygraphy import read_polygraphy

        return "polygraphy", read_polygraphy(source, hints)
    return None


def _unknown(source: Source, stem: str, suffix: str) -> Found:
    if not source.size and (suffix in _SUPPORTED or suffix in _RAW or suffix == ".json"):
        raise damaged("it is empty")
    if suffix == ".json" and _BARELY_BEGUN_JSON.fullmatch(source.head):
        raise damaged("it is cut short")
    if suffix == ".pth" and _PYTHON_PATH_FILE.fullmatch(source.head):
        return _NOTHING
    if suffix in _RAW:
        raise Refusal(
            "it is in no known format. If it holds raw values, give their type and shape, as in "
            f"--read-as '*{suffix}=float32:1x3x224x224'; if not, leave it out with --exclude."
        )
    if suffix in _SUPPORTED:
        raise damaged(f"it is damaged, or not a {suffix} file: it begins {source.head[:16]!r}")
    if suffix in _COMPRESSED and stem.lower().endswith((*_SUPPORTED, *_RAW)):
        raise Refusal("it is compressed as a whole. Unpack it first.")
    return _NOTHING
