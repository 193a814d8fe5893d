"""A folder on this machine."""

import os
from collections.abc import Iterator
from operator import attrgetter

from twinrun.sources.storage import Listed, is_passed_over
from twinrun.sources.storage.records import File, FileReader, os_refusal
from twinrun.sources.storage.source import Source, head_size


class Folder:
    is_remote = False

    def __init__(self, path: str) -> None:
        self.prefix = "" if path == "." else os.path.join(path, "")
        self.location = (
            self.prefix if os.path.isabs(path) else os.path.join(os.getcwd(), self.prefix)
        )

    def open(self, relative: str) -> Source:
        name, location = self.prefix + relative, self.location + relative
        descriptor = os.open(location, os.O_RDONLY | os.O_NONBLOCK)  # Never wait for a pipe.
        try:
            status = os.fstat(descriptor)
            head = os.pread(descriptor, head_size(status.st_size), 0)
        except OSError:
            os.close(descriptor)
            raise
        stamp = status.st_size, status.st_mtime_ns, status.st_dev, status.st_ino
        return Source(File(name, location, *stamp), FileReader(name, descriptor), head)

    def list_files(self) -> Iterator[Listed]:
        """Follows links, except those back to a folder that they lie in."""
        real_root = os.path.realpath(self.location)
        pending: list[tuple[str, tuple[str, ...]]] = [("", (real_root,))]
        while pending:
            prefix, ancestors = pending.pop()
            try:
                with os.scandir(self.location + prefix) as listing:
                    entries = sorted(listing, key=attrgetter("name"))
            except OSError as error:
                yield Listed(prefix.rstrip("/"), os_refusal(error))
                continue
            for entry in entries:
                if is_passed_over(entry.name):
                    continue
                relative = prefix + entry.name
                try:
                    if entry.is_file():
                        yield Listed(relative)
                    elif not entry.is_dir():
                        entry.stat()  # Raises for a link that leads nowhere.
                        yield Listed(relative, is_regular=False)
                    elif not _holds_any(real := os.path.realpath(entry.path), ancestors):
                        pending.append((f"{relative}/", (*ancestors, real)))
                except OSError as error:
                    yield Listed(relative, os_refusal(error), is_regular=False)


def _holds_any(folder: str, others: tuple[str, ...]) -> bool:
    return any(os.path.commonpath((folder, other)) == folder for other in others)
