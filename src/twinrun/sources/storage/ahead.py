"""Small files, read in batches on another thread while this one works on the batch before."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Semaphore

from twinrun.sources.storage import records
from twinrun.sources.storage.source import SMALL

_BATCH = 512

Whole = tuple[bytes, int, int, int]
"""A file's bytes, its time of modification, its device and its inode."""


def read_ahead(locations: Iterable[str]) -> Iterator[Whole | None]:
    """None for what is large, or for any reason was not read: the usual way will tell why."""
    reads, waiting = records.reads, iter(locations)
    if reads is None:
        yield from (None for _ in waiting)
        return
    ready = reads.small_files(list(islice(waiting, _BATCH)), SMALL)
    if len(ready) == _BATCH:
        started = Semaphore(0)

        def read(batch: list[str]) -> list[Whole | None]:
            started.release()
            return reads.small_files(batch, SMALL)

        with ThreadPoolExecutor(1) as pool:
            while batch := list(islice(waiting, _BATCH)):
                coming = pool.submit(read, batch)
                started.acquire()  # Or it would wait for the GIL until we wait for its result.
                yield from ready
                ready = coming.result()
    yield from ready
