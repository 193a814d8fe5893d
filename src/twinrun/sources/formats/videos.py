"""Videos, as one RGB tensor a frame. The sound and the frame rate are compared as bytes."""

import atexit
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
from msgspec import Struct

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, Text, damaged, no_values
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.table import TENSOR_SUFFIXES
from twinrun.sources.formats.video_boxes import require_whole
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source
from twinrun.sources.values.converted import LoadedValues
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Skipped, Tensor

_RECENT_BYTES = 32 << 20
_WRITER_TAGS = ("encoder", "software", "major_brand", "minor_version", "compatible_brands")
_DECODERS_LOCK = threading.Lock()


class _Clip(Struct, frozen=True):
    record: Record
    demuxer: str
    """Named outright, so that FFmpeg never takes a file for a playlist of others."""


def _read(demuxer: str, file: InputFile) -> list[Entry]:
    """Decodes it once, which is the only way to know its frames, and that it is whole."""
    require_whole(file.source, demuxer)
    record = file.source.record
    clip = _Clip(record, demuxer)
    entries: list[Entry] = []
    size = 0
    for index, frame in enumerate(_decode(clip)):
        deep = frame.format.components[0].bits > 8
        alpha = any(component.is_alpha for component in frame.format.components)
        layout = (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[deep][alpha]
        shape = (frame.height, frame.width, 3 + alpha)
        values = LoadedValues(partial(_pixels, clip, index, layout), record, shape)
        entries.append(Tensor("uint16" if deep else "uint8", shape, values, key=f"frame_{index}"))
        size += frame.height * frame.width
        limits.TENSORS.check(len(entries))
        limits.VIDEO_PIXELS.check(size)
    if not entries and file.suffix in TENSOR_SUFFIXES:
        raise no_values("it has no video frames")
    return entries + _other_streams(clip)


read_mp4, read_matroska, read_avi = (partial(_read, name) for name in ("mov", "matroska", "avi"))


def _other_streams(clip: _Clip) -> list[Entry]:
    """All that the frames leave out."""
    with _opened(clip) as container:
        tags = {key.lower(): value for key, value in container.metadata.items()}
        entries: list[Entry] = [Text(k, v) for k, v in tags.items() if k not in _WRITER_TAGS]
        sizes: Counter[int] = Counter()
        for packet in container.demux():
            sizes[packet.stream.index] += packet.size
        kinds: Counter[str] = Counter()
        for stream in container.streams:
            if stream.type == "video":
                entries.append(_setting("frame rate", stream.guessed_rate or stream.average_rate))
                continue
            kinds[stream.type] += 1
            key = stream.type if kinds[stream.type] == 1 else f"{stream.type} {kinds[stream.type]}"
            shape = (sizes[stream.index],)
            values = LoadedValues(partial(_packets, clip, stream.index), clip.record, shape)
            reason = "only a video's frames are judged"
            entries.append(Skipped("", key, None, reason, Tensor("uint8", shape, values)))
            if stream.type == "audio" and stream.codec_context:
                entries.append(_setting(f"{key} rate", stream.codec_context.sample_rate))
    return entries


def _setting(key: str, rate: Any) -> Skipped:
    text = f"{float(rate or 0):g}"
    content = Tensor.from_array(np.frombuffer(text.encode(), np.uint8))
    return Skipped("", key, None, "only a video's frames are judged", content, text)


def _packets(clip: _Clip, index: int) -> Iterator[Array]:
    with _opened(clip) as container:
        for packet in container.demux(container.streams[index]):
            yield np.frombuffer(bytes(packet), np.uint8)


def deep_png(record: Record, shape: tuple[int, int, int]) -> Tensor:
    """A PNG of 16-bit colour, which FFmpeg reads at its full depth."""
    import_extra("av", "av", "a PNG of 16-bit colour")
    if shape[2] == 2:
        raise Refusal("16-bit grey with alpha is not supported. Save it as grey or as RGBA.")
    layout = "rgb48be" if shape[2] == 3 else "rgba64be"
    frame = partial(_pixels, _Clip(record, "png_pipe"), 0, layout)
    return Tensor("uint16", shape, LoadedValues(frame, record, shape))


def _pixels(clip: _Clip, index: int, layout: str) -> list[Array]:
    with _DECODERS_LOCK:
        decoder = _decoder(clip)
    return [decoder.pixels(index, layout)]


class _Decoder:
    """Goes forward through a clip. Threads ask a little out of order, so it keeps some frames."""

    def __init__(self, clip: _Clip) -> None:
        self.clip = clip
        self.lock = threading.Lock()
        self._rewind()

    def _rewind(self) -> None:
        self.frames = _decode(self.clip)
        self.recent: deque[Any] = deque()
        self.decoded = 0

    def pixels(self, index: int, layout: str) -> Array:
        with self.lock:
            if index < self.decoded - len(self.recent):
                self._rewind()
            while self.decoded <= index:
                self._advance()
            pixels: Array = self.recent[index - self.decoded].to_ndarray(format=layout)
            return pixels

    def _advance(self) -> None:
        frame = next(self.frames, None)
        if frame is None:
            raise damaged("it lost frames while it was being read")
        self.recent.append(frame)
        self.decoded += 1
        if len(self.recent) > max(4, _RECENT_BYTES // (3 * frame.width * frame.height)):
            self.recent.popleft()


_decoder = lru_cache(maxsize=4)(_Decoder)
atexit.register(_decoder.cache_clear)  # Closing a video needs modules that shutdown takes away.


@contextmanager
def _opened(clip: _Clip) -> Iterator[Any]:
    av = import_extra("av", "av", "a video")
    try:
        with (
            Source(clip.record) as source,
            av.open(source.stream(), "r", clip.demuxer, metadata_errors="replace") as container,
        ):
            yield container
    except av.FFmpegError as error:
        raise damaged(f"the video is damaged or cut short ({error.strerror})") from None


def _decode(clip: _Clip) -> Generator[Any, None, None]:
    with _opened(clip) as container:
        if len(container.streams.video) > 1:
            raise Refusal("it holds several video streams. Save each to a file of its own.")
        if container.streams.video:
            yield from _frames(container, container.streams.video[0])


def _frames(container: Any, stream: Any) -> Generator[Any, None, None]:
    if stream.codec_context is None:
        raise Refusal("its codec is not supported. Encode it with another, or use --exclude.")
    limits.PIXELS.check(stream.width * stream.height)
    stream.codec_context.options = {"err_detect": "crccheck+explode"}  # The default hides damage.
    for packet in container.demux(stream):
        frames = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise damaged("the video is damaged or cut short")
        yield from frames
