"""Zip and tar files. torch.save and numpy.savez write zip files; any other may be a packed run."""

from twinrun.sources.entries import Entry, Refusal
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.npy import read_npz
from twinrun.sources.formats.pickles.files import read_torch_zip, torch_prefixes
from twinrun.sources.formats.table import RAW, TENSOR_SUFFIXES
from twinrun.sources.storage.archives import open_tar, open_zip
from twinrun.sources.storage.zips import ZipDirectory

_VERSIONS = ("version", ".data/version")


def read_tar(file: InputFile) -> list[Entry]:
    file.members = open_tar(file.source, file.spool)
    return []


def read_zip(file: InputFile) -> list[Entry]:
    archive = ZipDirectory(file.source)
    pickles, names = torch_prefixes(archive), archive.members
    is_run = file.suffix == ".zip"  # Its folder may hold a data.pkl too.
    if len(pickles) == 1 and (not is_run or any(pickles[0] + name in names for name in _VERSIONS)):
        file.format = "torch"
        return read_torch_zip(archive, pickles[0])
    arrays = [name.endswith(".npy") for name in names]
    if not pickles and not is_run and (file.suffix == ".npz" or (arrays and all(arrays))):
        file.format = "npz"
        return read_npz(archive, file.hints)
    if is_run or (not pickles and (any(arrays) or not file.suffix)):
        file.members = open_zip(archive, file.spool)
        return []
    if pickles or file.suffix in TENSOR_SUFFIXES.union(RAW.suffixes):
        raise Refusal(
            "it is a zip file, but not one that torch.save or numpy.savez wrote. "
            "If it is an exported program, leave it out with --exclude; if not, write it again."
        )
    return []
