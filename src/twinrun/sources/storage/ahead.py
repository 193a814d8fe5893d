"""Small files, read in batches on other threads while this one works on the batch before."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import chain

from twinrun.base.threads import thread_pool
from twinrun.sources.storage import records
from twinrun.sources.storage.source import SMALL

_BATCH = 256
_BATCHES_AHEAD = 4

Whole = tuple[bytes, int, int, int]
"""A file's bytes, its time of modification, its device and its inode."""
_Batch = list[Whole | None]


def read_ahead(locations: list[str]) -> Iterator[Whole | None]:
    """None for what is large, or for any reason was not read: the usual way will tell why."""
    return chain.from_iterable(_batches(locations))


def _batches(locations: list[str]) -> Iterator[_Batch]:
    reads = records.reads
    if reads is None or len(locations) <= _BATCH:
        yield reads.small_files(locations, SMALL) if reads else [None] * len(locations)
        return
    coming: deque[Future[_Batch]] = deque()
    with thread_pool() as pool:
        for first in range(0, len(locations), _BATCH):
            coming.append(pool.submit(reads.small_files, locations[first : first + _BATCH], SMALL))
            if len(coming) > _BATCHES_AHEAD:
                yield coming.popleft().result()
        yield from (batch.result() for batch in coming)
