"""What an engine is fed: tensor files, images, or frames of a video, one sample at a time."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.runners.inputs.files import (
    TENSOR_SUFFIXES,
    is_image,
    list_samples,
    read_image,
    read_tensors,
)
from twinrun.runners.inputs.preprocessing import Preprocessing, prepare
from twinrun.runners.inputs.sample import Sample, name_inputs
from twinrun.runners.inputs.video import frames_at, select_frames
from twinrun.runners.user_code import import_callable
from twinrun.tensors.dtypes import Array

__all__ = ["Inputs", "Preprocessing", "Sample", "open_inputs", "read_pictures"]


@dataclass(frozen=True, slots=True)
class Inputs:
    """Samples in ascending order of index. Each iteration reads them anew and keeps none."""

    count: int | None
    """None for a whole video, whose length only decoding tells."""
    read: Callable[[], Iterator[Sample]]

    def __iter__(self) -> Iterator[Sample]:
        return self.read()


def open_inputs(
    source: str | os.PathLike[str],
    *,
    input_names: Sequence[str] = (),
    frames: Iterable[int] | None = None,
    start: float | None = None,
    fps: float | None = None,
    preprocess: Callable[[Array], Any] | str | None = None,
) -> Inputs:
    """The samples of a video, an image, a tensor file, or a folder of images or of tensor files.

    `input_names` are the inputs that the engine requires; a bare array goes to the only one.
    `preprocess` is a Preprocessing, a function of an RGB picture, or `module:function`.
    A damaged file, or a frame past the end of a video, raises when iteration reaches it.
    """
    path = Path(source)
    if not os.fspath(source) or not path.exists():
        raise TwinrunError(
            f"the inputs '{source}' do not exist. Give a video, or a folder of images or tensors."
        )
    indices = _ascending(frames)
    function = import_callable(preprocess) if isinstance(preprocess, str) else preprocess
    if not (path.is_dir() or is_image(path) or path.suffix.lower() in TENSOR_SUFFIXES):
        return _video_inputs(path, indices, start or 0, fps, _Maker(function, input_names))
    if start is not None or fps is not None:
        raise TwinrunError(f"--start and --fps sample a video, and {path} is none. Use --frames.")
    return _file_inputs(path, indices, _Maker(function, input_names))


def read_pictures(path: str, source_times: Sequence[float | None]) -> Iterator[Array]:
    """The RGB pictures behind samples of one path, for their ascending source times."""
    if is_image(Path(path)):
        return (read_image(Path(path)) for _ in source_times)
    return (frame.rgb() for frame in frames_at(Path(path), [time or 0 for time in source_times]))


@dataclass(frozen=True, slots=True)
class _Maker:
    function: Callable[[Array], Any] | None
    input_names: Sequence[str]

    def from_picture(
        self, index: int, name: str, path: Path, picture: Array, time: float | None = None
    ) -> Sample:
        origin = str(path) if time is None else f"frame {index} of {path}"
        height, width = picture.shape[:2]
        function = Preprocessing() if self.function is None else self.function
        arrays = prepare(function, picture, origin)
        named = name_inputs(arrays, self.input_names, f"preprocessing {origin}")
        return Sample(index, name, str(path), named, time, (height, width))

    def from_file(self, index: int, name: str, path: Path) -> Sample:
        if is_image(path):
            return self.from_picture(index, name, path, read_image(path))
        named = name_inputs(read_tensors(path), self.input_names, str(path))
        return Sample(index, name, str(path), named)


def _ascending(frames: Iterable[int] | None) -> list[int] | None:
    if frames is None:
        return None
    indices = sorted(set(frames))
    if not indices or indices[0] < 0:
        raise TwinrunError("--frames takes one or more indices from 0 up, such as 20,80,160.")
    return indices


def _video_inputs(
    path: Path, indices: list[int] | None, start: float, fps: float | None, maker: _Maker
) -> Inputs:
    if not 0 <= start < math.inf:
        raise TwinrunError(f"--start is {start}. Give the seconds after the first frame.")
    if fps is not None and not 0 < fps < math.inf:
        raise TwinrunError(f"--fps is {fps}. Give a rate above 0.")

    def read() -> Iterator[Sample]:
        for index, frame in select_frames(path, indices, start, fps):
            yield maker.from_picture(index, f"frame_{index}", path, frame.rgb(), float(frame.time))

    return Inputs(None if indices is None else len(indices), read)


def _file_inputs(path: Path, indices: list[int] | None, maker: _Maker) -> Inputs:
    folder, files = (path, list_samples(path)) if path.is_dir() else (path.parent, [path])
    if maker.function is not None and not is_image(files[0]):
        raise TwinrunError(
            f"{path} holds tensors, which are sent as they are. Drop the preprocessing options."
        )
    if indices is not None and indices[-1] >= len(files):
        raise TwinrunError(
            f"{path} has no sample {indices[-1]}: --frames counts its files in order of name, "
            f"from 0 to {len(files) - 1}."
        )
    names = _unique_names([file.relative_to(folder) for file in files])
    chosen = range(len(files)) if indices is None else indices
    return Inputs(
        len(chosen),
        lambda: (maker.from_file(index, names[index], files[index]) for index in chosen),
    )


def _unique_names(files: list[Path]) -> list[str]:
    """Paths without their suffixes, unless `a.png` and `a.jpg` would then be one."""
    stems = [file.with_suffix("").as_posix() for file in files]
    return stems if max(Counter(stems).values()) == 1 else [file.as_posix() for file in files]
