"""Writing a file so that readers see the old content or the new, never a part."""

import os
import re
from contextlib import suppress
from pathlib import Path

from twinrun.base.errors import TwinrunError

# These lead to whatever the shell opened, such as a log that `>>` appends to.
_OPEN_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def is_stream(path: Path) -> bool:
    """A pipe, a device or an open descriptor, which is written to and never replaced."""
    named = _OPEN_STREAM.fullmatch(os.path.abspath(path))
    return bool(named) or (path.exists() and not path.is_file())


def working_folder() -> str | None:
    """None once it has been deleted."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write `path`, making its folder if need be. On failure the old content stays."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise TwinrunError(
            f"cannot write {path}: {error.strerror}. Choose a writable place with free space."
        ) from None


def _replace(path: Path, data: bytes) -> None:
    import shutil

    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".twinrun-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # No file yet, or a file system without modes.
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
