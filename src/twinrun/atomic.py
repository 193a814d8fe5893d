"""Writing a file so that readers see the old content or the new, never a part."""

import os
from pathlib import Path

from twinrun.errors import TwinrunError


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write `path`, making its folder if need be. On failure the old content stays."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must be written to and never replaced.
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise TwinrunError(
            f"cannot write {path}: {error.strerror}. Choose a writable place with free space."
        ) from None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".twinrun-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
