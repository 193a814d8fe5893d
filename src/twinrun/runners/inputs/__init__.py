"""What an engine is fed: tensor files, images, or frames of a video, one sample at a time."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.runners.feeding import Batching
from twinrun.runners.inputs.files import (
    TENSOR_SUFFIXES,
    is_image,
    list_files,
    read_image,
    read_tensors,
    samples_among,
)
from twinrun.runners.inputs.onnx_sets import list_sets, numbered_files, read_set
from twinrun.runners.inputs.preprocessing import Preprocessing, prepare
from twinrun.runners.inputs.prompts import read_prompts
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
    unused: Sequence[Path] = ()
    """The folder's files that are no samples."""
    expected: Sequence[Path] = ()
    """The files that hold the samples' expected outputs."""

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
    batching: Batching | None = None,
    prompts: bool = False,
) -> Inputs:
    """The samples of a video, an image, a tensor file, or a folder of such files or ONNX tests.

    With `prompts`, `source` is a file of a language model's prompts.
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
    maker = _Maker(function, input_names, batching or Batching())
    if not (prompts or path.is_dir() or is_image(path) or path.suffix.lower() in TENSOR_SUFFIXES):
        return _video_inputs(path, indices, start or 0, fps, maker)
    if start is not None or fps is not None:
        raise TwinrunError(f"--start and --fps sample a video, and {path} is none. Use --frames.")
    if prompts:
        samples = read_prompts(path)
        chosen = _chosen(path, indices, len(samples))
        return Inputs(len(chosen), lambda: (samples[index] for index in chosen))
    if path.is_dir() and (sets := list_sets(path)):
        return _set_inputs(path, sets, indices, maker)
    return _file_inputs(path, indices, maker)


def read_pictures(path: str, source_times: Sequence[float | None]) -> Iterator[Array]:
    """The RGB pictures behind samples of one path, for their ascending source times."""
    if is_image(Path(path)):
        return (read_image(Path(path)) for _ in source_times)
    return (frame.rgb() for frame in frames_at(Path(path), [time or 0 for time in source_times]))


@dataclass(frozen=True, slots=True)
class _Maker:
    function: Callable[[Array], Any] | None
    input_names: Sequence[str]
    batching: Batching

    def refuse_function(self, path: Path) -> None:
        if self.function is not None:
            raise TwinrunError(
                f"{path} holds tensors, which are sent as they are. Drop the preprocessing options."
            )

    def from_picture(
        self, index: int, name: str, path: Path, picture: Array, time: float | None = None
    ) -> Sample:
        origin = str(path) if time is None else f"frame {index} of {path}"
        height, width = picture.shape[:2]
        function = Preprocessing() if self.function is None else self.function
        arrays = prepare(function, picture, origin)
        named = name_inputs(arrays, self.input_names, self.batching, f"preprocessing {origin}")
        return Sample(index, name, str(path), named, time, (height, width))

    def from_file(self, index: int, name: str, path: Path) -> Sample:
        if is_image(path):
            return self.from_picture(index, name, path, read_image(path))
        named = name_inputs(read_tensors(path), self.input_names, self.batching, str(path))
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
    folder, present = (path, list_files(path)) if path.is_dir() else (path.parent, [path])
    files = samples_among(present, folder)
    if not is_image(files[0]):
        maker.refuse_function(path)
    names = _unique_names([file.relative_to(folder) for file in files])
    chosen, used = _chosen(path, indices, len(files)), set(files)
    return Inputs(
        len(chosen),
        lambda: (maker.from_file(index, names[index], files[index]) for index in chosen),
        unused=[file for file in present if file not in used],
    )


def _set_inputs(path: Path, sets: list[Path], indices: list[int] | None, maker: _Maker) -> Inputs:
    maker.refuse_function(path)
    chosen = _chosen(path, indices, len(sets))

    def read() -> Iterator[Sample]:
        for index in chosen:
            name = path.resolve().name if sets[index] == path else sets[index].relative_to(path)
            sample = read_set(index, str(name), sets[index], maker.input_names)
            maker.batching.check(sample.arrays)
            yield sample

    expected = [file for index in chosen for file in numbered_files(sets[index], "output")]
    unused = [file for file in list_files(path) if file.parent not in sets]
    return Inputs(len(chosen), read, unused, expected)


def _chosen(path: Path, indices: list[int] | None, count: int) -> Sequence[int]:
    if indices is not None and indices[-1] >= count:
        raise TwinrunError(
            f"{path} has no sample {indices[-1]}: --frames counts them in order, "
            f"from 0 to {count - 1}."
        )
    return range(count) if indices is None else indices


def _unique_names(files: list[Path]) -> list[str]:
    """Paths without their suffixes, unless `a.png` and `a.jpg` would then be one."""
    stems = [file.with_suffix("").as_posix() for file in files]
    return stems if max(Counter(stems).values()) == 1 else [file.as_posix() for file in files]
