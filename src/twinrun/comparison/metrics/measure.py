"""Measuring many pairs of tensors, on several threads, in bounded memory."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

from twinrun.base.errors import UnreadableError
from twinrun.base.threads import thread_pool
from twinrun.comparison.metrics.block import measure_block
from twinrun.comparison.metrics.figures import Metrics, Tolerance, merge
from twinrun.comparison.metrics.in_files import measure_in_files, measure_tile, verify_the_rest
from twinrun.comparison.metrics.stored_order import Place, in_stored_order
from twinrun.sources.values.strided import TiledValues
from twinrun.tensors.dtypes import item_size
from twinrun.tensors.tensor import Tensor

BLOCK_BYTES = 512 << 10
"""Two blocks fit in the L2 cache, so the kernel finds them where the read left them."""
SPAN_BLOCKS = 32
"""Blocks in one thread's piece of work. Fixed, so that sums do not depend on the threads."""
_THREADED_BYTES = 64 << 10
"""Below this a pair is mostly Python, and threads would only queue for the interpreter."""
_BATCH = 1024

Outcome = Metrics | UnreadableError
Outcomes = Generator[Outcome, None, None]
Progress = Callable[[int, int], None]


class Task(NamedTuple):
    """Two tensors of one shape."""

    baseline: Tensor
    candidate: Tensor
    tolerance: Tolerance = Tolerance()


Measure = Callable[[Sequence[Task], Progress | None], Outcomes]


def measure_all(tasks: Sequence[Task], progress: Progress | None = None) -> Outcomes:
    """One outcome a task, in order, while threads work ahead. Closing it stops them.

    `progress` hears of elements done, out of all.
    """
    sizes = [task.baseline.size for task in tasks]
    # What a batch measures of each: all of a small task, and none of a large one.
    small_sizes = [
        size if size * _item_size(old.dtype, new.dtype) < _THREADED_BYTES else 0
        for (old, new, _), size in zip(tasks, sizes, strict=True)
    ]
    total, done = sum(sizes), 0
    pool = thread_pool()
    try:
        small = _measure_small(tasks, small_sizes, pool)
        started = [
            _start(task, size, pool) if size > small_size else ()
            for task, size, small_size in zip(tasks, sizes, small_sizes, strict=True)
        ]
        for task, size, spans, metrics in zip(tasks, sizes, started, small, strict=True):
            outcome: Outcome
            try:
                if metrics:
                    verify_the_rest(task.baseline.values, task.candidate.values)
                    outcome = metrics
                else:
                    parts = [] if spans else [_measure_blocks(task, 0, size)]
                    for span in spans:
                        parts.append(span.result())
                        if progress:
                            progress(done + size * len(parts) // len(spans), total)
                    task.baseline.values.verify()
                    task.candidate.values.verify()
                    outcome = merge(parts)
            except UnreadableError as error:
                outcome = error
            done += size
            if progress:
                progress(done, total)
            yield outcome
    finally:
        pool.shutdown(cancel_futures=True)


def _measure_small(
    tasks: Sequence[Task], sizes: Sequence[int], pool: ThreadPoolExecutor
) -> Iterator[Metrics | None]:
    """Those that cost more to open than to measure go in batches. None for the others."""

    def measure(first: int) -> list[Metrics | None]:
        batch = zip(tasks[first : first + _BATCH], sizes[first : first + _BATCH], strict=True)
        return measure_in_files(
            [(old.values, new.values, 0, size, size, limits) for (old, new, limits), size in batch]
        )

    if len(tasks) <= _BATCH:
        return iter(measure(0))
    return chain.from_iterable(pool.map(measure, range(0, len(tasks), _BATCH)))


def _block_size(task: Task) -> int:
    return BLOCK_BYTES // _item_size(task.baseline.dtype, task.candidate.dtype)


def _start(task: Task, size: int, pool: ThreadPoolExecutor) -> Sequence[Future[Metrics]]:
    """Queue a task's spans."""
    place = None
    if not _is_splittable(task) and (reordered := in_stored_order(task.baseline, task.candidate)):
        baseline, candidate, place = reordered
        task = Task(baseline, candidate, task.tolerance)
    if isinstance(task.baseline.values, TiledValues):
        edges = task.baseline.values.starts
    else:
        span = SPAN_BLOCKS * _block_size(task) if _is_splittable(task) else size
        edges = [*range(0, size, span), size]
    return [pool.submit(_measure_span, task, *ends, place) for ends in pairwise(edges)]


def _is_splittable(task: Task) -> bool:
    return task.baseline.values.splittable and task.candidate.values.splittable


def _measure_span(task: Task, start: int, stop: int, place: Place | None) -> Metrics:
    old, new, size = task.baseline.values, task.candidate.values, _block_size(task)
    if isinstance(old, TiledValues) and isinstance(new, TiledValues):
        metrics = measure_tile(old, new, start, stop, size, task.tolerance)
    else:
        (metrics,) = measure_in_files([(old, new, start, stop, size, task.tolerance)])
    metrics = metrics or _measure_blocks(task, start, stop)
    return metrics.moved(place) if place else metrics


def _measure_blocks(task: Task, start: int, stop: int) -> Metrics:
    baseline, candidate, tolerance = task
    size = _block_size(task)
    blocks = zip(
        baseline.values.blocks(start, stop, size),
        candidate.values.blocks(start, stop, size),
        range(start, stop, size),
        strict=True,
    )
    try:
        metrics = merge([measure_block(b, c, tolerance, first) for b, c, first in blocks])
    except OverflowError as error:
        raise UnreadableError(f"{baseline.name}: {error}. Check the rule's rescale.") from None
    # A reader that ends early must never look like agreement.
    seen = metrics.count
    for found in metrics.oddities.values():
        seen += found.total
    if seen != stop - start:
        raise ValueError(f"{baseline.name} gave {seen} of {stop - start} elements")
    return metrics


@cache
def _item_size(*dtypes: str) -> int:
    try:
        return max(map(item_size, dtypes))
    except TypeError:  # Quantised and packed types are read as float32.
        return 4
