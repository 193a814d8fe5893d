"""Tar files, plain or compressed. They hold files, not tensors."""

from twinrun.sources.entries import Entry
from twinrun.sources.formats.file import InputFile
from twinrun.sources.storage.archives import open_tar


def read(file: InputFile) -> list[Entry]:
    file.members = open_tar(file.source, file.spool)
    return []
