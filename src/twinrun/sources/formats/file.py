"""All that a format's reader is given."""

import os

from msgspec import Struct

from twinrun.sources.entries import damaged
from twinrun.sources.hints import FileHints, Hint
from twinrun.sources.storage import Storage
from twinrun.sources.storage.archives import Archive
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source
from twinrun.sources.storage.spool import Spool


class InputFile(Struct):
    source: Source
    storage: Storage
    relative: str
    suffix: str
    """In lower case, with its dot."""
    hints: FileHints
    spool: Spool
    format: str | None = None
    """The table's name for it. A reader that knows better may change it."""
    raw_hint: Hint | None = None
    members: Archive | None = None
    """Set by the reader of an archive."""
    parts: dict[str, Record] = {}
    """The siblings that were asked for, by relative path."""

    def sibling(self, relative: object) -> Record:
        """A file that this one names. Raises OSError."""
        if not isinstance(relative, str) or not stays_inside(relative):
            raise damaged("it names a data file outside its own folder")
        relative = os.path.join(os.path.dirname(self.relative), relative)
        if relative not in self.parts:
            with self.storage.open(relative) as source:
                self.parts[relative] = source.record
        return self.parts[relative]


def stays_inside(relative: object) -> bool:
    """Whether a path found in a file leads into that file's own folder."""
    return (
        isinstance(relative, str)
        and relative.isprintable()
        and not {"", ".."} & set(relative.split("/"))
    )
