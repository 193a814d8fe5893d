"""WAV and FLAC files: the samples, on the scale -1 to 1, and the rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from twinrun.base.errors import import_extra
from twinrun.sources import limits
from twinrun.sources.entries import Entry, Refusal, damaged
from twinrun.sources.formats.file import InputFile
from twinrun.sources.formats.video_boxes import require_whole
from twinrun.sources.storage.records import Record
from twinrun.sources.storage.source import Source
from twinrun.sources.values.converted import LoadedValues
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

_FRAMES_AT_ONCE = 1 << 16
_OPEN_LENGTH = (1 << 63) - 1


def read(file: InputFile) -> list[Entry]:
    # A local copy: an error inside libsndfile's callbacks could only be printed.
    record = file.source.record
    record = record if record.seekable else file.spool.copy(record)
    with _opened(record) as sound:
        frames, channels, rate = sound.frames, sound.channels, sound.samplerate
        dtype = "float64" if sound.subtype in ("PCM_32", "DOUBLE") else "float32"
    if frames == _OPEN_LENGTH:
        raise Refusal("it was written as a stream, and does not say its length. Encode it again.")
    limits.INFLATED_BYTES.check(4 * frames * channels)
    if file.format == "wav":  # libsndfile gives the samples before a cut without complaint.
        require_whole(file.source, "avi")
    shape = (frames, channels) if channels > 1 else (frames,)
    samples = Tensor(dtype, shape, LoadedValues(partial(_samples, record, dtype), record, shape))
    # As text, so that no tolerance meant for samples can forgive it.
    return [samples, Tensor.from_strings([f"{rate} Hz"], key="sample_rate")]


def _samples(record: Record, dtype: str) -> Iterator[Array]:
    with _opened(record) as sound:
        while len(piece := sound.read(_FRAMES_AT_ONCE, dtype)):
            yield piece


@contextmanager
def _opened(record: Record) -> Iterator[Any]:
    soundfile = import_extra("soundfile", "audio", "a sound file")
    with Source(record) as source:
        try:
            with soundfile.SoundFile(source.stream()) as sound:
                yield sound
        except soundfile.LibsndfileError as error:
            raise damaged(
                f"it is cut short or damaged ({error.error_string.rstrip('.')})"
            ) from None
