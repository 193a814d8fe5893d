"""Finding a report's files again, and making sure that they are the ones it judged."""

import os
from pathlib import Path
from threading import Lock

from twinrun.base.errors import TwinrunError
from twinrun.base.hashing import file_sha256
from twinrun.report.rows import Row
from twinrun.sources import collect
from twinrun.sources.hints import Hint
from twinrun.tensors.tensor import Tensor


class Originals:
    """Raises TwinrunError, with a sentence for the page, for a file that is gone or changed."""

    def __init__(self, working_directory: str) -> None:
        self._folders = (Path(working_directory), Path())
        self._hashes: dict[Path, str | None] = {}
        self._locks: dict[Path, Lock] = {}

    def locate(self, path: str, sha256: str | None) -> Path:
        if "://" in path:  # Opening a report must not reach out to wherever it points.
            raise TwinrunError(f"{path} is not on this machine")
        places = [place for folder in self._folders if _is_there(place := folder / path)]
        if not places:
            raise TwinrunError(f"{path} is not here")
        for place in places:
            if sha256 is None or self._hash(place) == sha256:
                return place
        if not any(map(self._hash, places)):
            raise TwinrunError(f"{path} cannot be read")
        raise TwinrunError(f"{path} has changed since it was compared")

    def tensors(self, row: Row) -> tuple[Tensor, Tensor]:
        return self._tensor(row, "baseline"), self._tensor(row, "candidate")

    def _tensor(self, row: Row, side: str) -> Tensor:
        path, sha256, dtype, shape = (
            getattr(row, f"{side}_{fact}") for fact in ("path", "sha256", "dtype", "shape")
        )
        place = self.locate(path, sha256)
        # What --read-as told of a file without a type is in the row.
        for hints in ([], [Hint("*", dtype, shape)]):
            alike = [
                tensor
                for tensor in collect(place, hints).tensors
                if (tensor.dtype, tensor.shape) == (dtype, shape)
            ]
            named = [tensor for tensor in alike if f":{row.name}".endswith(f":{tensor.key}")]
            if named or len(alike) == 1:
                return max(named or alike, key=lambda tensor: len(tensor.key))
        raise TwinrunError(f"{row.name} was not found in {path}")

    def _hash(self, place: Path) -> str | None:
        """Rows are drawn side by side, and may share one very large file."""
        with self._locks.setdefault(place, Lock()):
            if place not in self._hashes:
                self._hashes[place] = (
                    file_sha256(place) if place.is_file() else _member_sha256(place)
                )
        return self._hashes[place]


def _is_there(place: Path) -> bool:
    """As a file, or perhaps inside an archive on its path."""
    return any(map(os.path.isfile, (place, *place.parents)))


def _member_sha256(place: Path) -> str | None:
    return collect(place).sha256(str(place))
