"""Exact frames of a video, found by decoding forward and reading each frame's own time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.tensors.dtypes import Array


@dataclass(frozen=True, slots=True)
class VideoFrame:
    time: Fraction
    """Seconds after the first frame."""
    decoded: Any

    def rgb(self) -> Array:
        """Height x width x 3, upright, converted with the video's own colour matrix."""
        pixels = self.decoded.to_ndarray(format="rgb24")
        return np.ascontiguousarray(np.rot90(pixels, round(self.decoded.rotation / 90)))


def select_frames(
    path: Path, indices: Sequence[int] | None, start: float, fps: float | None
) -> Iterator[tuple[int, VideoFrame]]:
    """The frames at ascending `indices`, or all, counted after `start` and `fps` are applied."""
    wanted = None if indices is None else set(indices)
    seen = 0
    for index, frame in enumerate(_sampled(path, start, fps)):
        seen += 1
        if wanted is None or index in wanted:
            yield index, frame
        if indices is not None and index == indices[-1]:
            return
    if seen == 0:
        raise TwinrunError(f"{path} ends before {start:g} s. Give an earlier --start.")
    if indices is not None:
        sampling = (f" from {start:g} s" if start else "") + (f" at {fps:g} fps" if fps else "")
        raise TwinrunError(
            f"{path} has no frame {next(index for index in indices if index >= seen)}: "
            f"its frames{sampling} are 0 to {seen - 1}. Choose --frames among those."
        )


def frames_at(path: Path, times: Sequence[float]) -> Iterator[VideoFrame]:
    """The frame nearest to each of the ascending `times`, until the video ends."""
    return _nearest(_spans(path), map(Fraction, times))


def _sampled(path: Path, start: float, fps: float | None) -> Iterator[VideoFrame]:
    # By way of their digits, so that 0.1 is a tenth.
    first = Fraction(str(start))
    if fps is None:
        return (frame for frame, until in _spans(path) if until >= first)
    rate = Fraction(str(fps))
    return _nearest(_spans(path), (first + index / rate for index in count()))


def _nearest(
    spans: Iterator[tuple[VideoFrame, Fraction]], times: Iterator[Fraction]
) -> Iterator[VideoFrame]:
    time = next(times, None)
    for frame, until in spans:
        while time is not None and time <= until:
            yield frame
            time = next(times, None)
        if time is None:
            return


def _spans(path: Path) -> Iterator[tuple[VideoFrame, Fraction]]:
    """Each frame, with the last time at which it is the nearest one."""
    previous: VideoFrame | None = None
    half_gap = Fraction(0)
    for frame in _decode(path):
        if previous is not None:
            half_gap = (frame.time - previous.time) / 2
            yield previous, previous.time + half_gap
        previous = frame
    if previous is None:
        raise TwinrunError(f"{path} holds no frames. Check that the file is complete.")
    yield previous, previous.time + half_gap


def _decode(path: Path) -> Iterator[VideoFrame]:
    # Never seek: where it lands depends on the container, and in MPEG-TS it is too late.
    av = import_extra("av", "av", "reading a video")
    position = 0
    try:
        # An absolute path, or FFmpeg would take `a:b.mp4` for a protocol and an address.
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise TwinrunError(f"{path} holds no video stream. Give a video, or images.")
            stream = container.streams.video[0]
            origin = None
            for decoded in _sound_frames(path, container.demux(stream)):
                time = _own_time(decoded, position, stream)
                origin = time if origin is None else origin
                yield VideoFrame(time - origin, decoded)
                position += 1
    except (av.FFmpegError, OSError) as error:
        where = f" after {position} frames" if position else ""
        raise TwinrunError(
            f"cannot decode {path}{where}: {error.strerror}. "
            "--inputs takes a whole video, images or tensor files."
        ) from None


def _sound_frames(path: Path, packets: Iterator[Any]) -> Iterator[Any]:
    """A decoder papers over damage and drops frames, which would shift every later index."""
    for packet in packets:
        frames = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise TwinrunError(
                f"{path} is damaged near byte {packet.pos}, so later frames cannot be counted. "
                "Use earlier frames, or encode it again."
            )
        yield from frames


def _own_time(decoded: Any, position: int, stream: Any) -> Fraction:
    if decoded.pts is None:  # A raw stream, such as .h264, has a rate and no times.
        return Fraction(position) / Fraction(stream.guessed_rate or stream.average_rate)
    return Fraction(decoded.pts * decoded.time_base)
