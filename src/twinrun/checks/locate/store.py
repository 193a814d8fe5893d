"""Every tensor of a recording, in memory up to a budget and on disk past it."""

import math
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.tensors.dtypes import Array

_DEFAULT_MAX_MEMORY = 2 * 10**9


def parse_size(size: int | str | None) -> int:
    """Bytes, from a count or from text such as `512MB` or `2GiB`."""
    if size is None:
        return _DEFAULT_MAX_MEMORY
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not found:
        raise TwinrunError(f"--max-memory is '{size}'. Give a size such as 512MB or 2GB.")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


class Spill:
    """The budget that the recordings of one sample share, and the file that takes the rest."""

    def __init__(self, max_memory: int) -> None:
        self._left = max_memory
        self._file: IO[bytes] | None = None
        self.spilled = 0

    def keep(self, array: Array) -> Callable[[], Array]:
        if array.nbytes <= self._left or array.dtype.hasobject:
            self._left -= array.nbytes
            return lambda: array
        start, shape, dtype = self.spilled, array.shape, array.dtype
        try:
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            file.seek(start)
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
        except OSError as error:
            raise TwinrunError(
                f"cannot spill activations to {tempfile.gettempdir()}: {error.strerror}. "
                "Point TMPDIR at a larger disk, raise --max-memory, or give a smaller input."
            ) from None
        self.spilled += array.nbytes

        def read() -> Array:
            file.seek(start)
            raw = np.fromfile(file, np.uint8, math.prod(shape) * dtype.itemsize)
            return raw.view(dtype).reshape(shape)

        return read

    def close(self) -> None:
        if self._file:
            self._file.close()


@dataclass(frozen=True, slots=True)
class _Held:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]


class TensorStore(Mapping[str, Array]):
    """Arrays by key. Nobody may change one once it is added."""

    def __init__(self, spill: Spill) -> None:
        self.spill = spill
        self._held: dict[str, _Held] = {}

    def add(self, key: str, array: Array) -> None:
        """An activation, which counts against the budget."""
        self.add_lazy(key, array.shape, array.dtype, self.spill.keep(array))

    def add_weight(self, key: str, array: Array) -> None:
        """Memory that the model holds anyway."""
        self.add_lazy(key, array.shape, array.dtype, lambda: array)

    def add_lazy(
        self, key: str, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[], Array]
    ) -> None:
        self._held[key] = _Held(shape, dtype, read)

    def shape(self, key: str) -> tuple[int, ...]:
        return self._held[key].shape

    def size(self, key: str) -> int:
        return math.prod(self._held[key].shape)

    def dtype(self, key: str) -> np.dtype[Any]:
        return self._held[key].dtype

    def __getitem__(self, key: str) -> Array:
        return self._held[key].read()

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)
