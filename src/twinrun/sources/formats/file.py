"""All that a format's reader is given."""

import os
from dataclasses import dataclass

from twinrun.sources.entries import damaged
from twinrun.sources.hints import FileHints
from twinrun.sources.storage import Storage
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source


@dataclass(slots=True)
class InputFile:
    source: Source
    storage: Storage
    relative: str
    suffix: str
    """In lower case, with its dot."""
    hints: FileHints
    format: str | None = None
    """The table's name for it. A reader that knows better may change it."""

    def sibling(self, relative: object) -> Record:
        """A file that this one names. Raises OSError."""
        if not isinstance(relative, str) or not stays_inside(relative):
            raise damaged("it names a data file outside its own folder")
        with self.storage.open(os.path.join(os.path.dirname(self.relative), relative)) as source:
            return source.record


def stays_inside(relative: object) -> bool:
    """Whether a path found in a file leads into that file's own folder."""
    return (
        isinstance(relative, str)
        and relative.isprintable()
        and not {"", ".."} & set(relative.split("/"))
    )
