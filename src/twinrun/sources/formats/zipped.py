"""Zip files, which torch.save and numpy.savez both write. The members tell which."""

import re

from twinrun.sources.entries import Entry, Refusal
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.npy import read_npz
from twinrun.sources.formats.pickles.files import read_torch_zip
from twinrun.sources.formats.table import RAW, TENSOR_SUFFIXES
from twinrun.sources.storage.zips import ZipDirectory

_TORCH_PICKLE = re.compile(r"[^/]*/data\.pkl")


def read(file: InputFile) -> list[Entry]:
    archive = ZipDirectory(file.source)
    pickles = [n for n in archive.members if "/data.pkl" in n and _TORCH_PICKLE.fullmatch(n)]
    if len(pickles) == 1:
        file.format = "torch"
        return read_torch_zip(archive, pickles[0].removesuffix("data.pkl"))
    if not pickles and (file.suffix == ".npz" or any(n.endswith(".npy") for n in archive.members)):
        file.format = "npz"
        return read_npz(archive, file.hints)
    if pickles or file.suffix in TENSOR_SUFFIXES | RAW.suffixes:
        raise Refusal(
            "it is a zip file, but not one that torch.save or numpy.savez wrote. "
            "If it is an exported program, leave it out with --exclude; if not, write it again."
        )
    return []
