"""The lines of a trace's steps, read a page at a time: a search mostly goes to the step before."""

import os
from array import array
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from twinrun.checks.trace.records import StepResults, decode_record

PAGE_STEPS = 128
_MOST_PAGES = 16


class Reader:
    """One open file for a whole launch, which may have had thousands of workers."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: BinaryIO | None = None

    def read(self, path: Path, start: int, stop: int) -> bytes:
        if self._file is None or path is not self._path:
            self.close()
            self._path, self._file = path, path.open("rb", buffering=0)
        return os.pread(self._file.fileno(), stop - start, start)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


class Pages(dict[int, list[bytes]]):
    """By number. It holds a few, and is emptied when full."""

    def __init__(self, path: Path, reader: Reader) -> None:
        self.starts = array("Q")
        """The place of each page in the file, and then the end of the last."""
        self._path, self._reader = path, reader

    def __missing__(self, page: int) -> list[bytes]:
        if len(self) >= _MOST_PAGES:
            self.clear()
        lines = BytesIO(self._reader.read(self._path, *self.starts[page : page + 2])).readlines()
        # Other records among the steps show in the count of lines, except on a short last page.
        is_last = page + 2 == len(self.starts)
        if is_last or len(lines) > PAGE_STEPS:
            lines = [line for line in lines if type(decode_record(line)) is StepResults]
        self[page] = lines
        return lines
