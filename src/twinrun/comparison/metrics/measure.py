"""Measuring many pairs of tensors, on several threads, in bounded memory."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from twinrun.base.errors import UnreadableError
from twinrun.base.threads import thread_pool
from twinrun.comparison.metrics.block import measure_block
from twinrun.comparison.metrics.figures import Metrics, Tolerance, merge
from twinrun.comparison.metrics.small_files import measure_small_files
from twinrun.tensors.dtypes import numpy_dtype
from twinrun.tensors.tensor import Tensor

BLOCK_BYTES = 512 << 10
"""Two blocks fit in the L2 cache, so the kernel finds them where the read left them."""
SPAN_BLOCKS = 32
"""Blocks in one thread's piece of work. Fixed, so that sums do not depend on the threads."""
_THREADED_BYTES = 64 << 10
"""Below this a pair is mostly Python, and threads would only queue for the interpreter."""

Outcome = Metrics | UnreadableError
Progress = Callable[[int, int], None]


class Task(NamedTuple):
    """Two tensors of one shape."""

    baseline: Tensor
    candidate: Tensor
    tolerance: Tolerance = Tolerance()


Measure = Callable[[Sequence[Task], Progress | None], list[Outcome]]


def measure_all(tasks: Sequence[Task], progress: Progress | None = None) -> list[Outcome]:
    """One outcome a task, in order. `progress` hears of elements done, out of all."""
    sizes = [task.baseline.size for task in tasks]
    total, done = sum(sizes), 0
    outcomes: list[Outcome] = []
    pool = thread_pool()
    try:
        started = [_start(task, size, pool) for task, size in zip(tasks, sizes, strict=True)]
        small = measure_small_files(tasks, sizes)
        for task, size, spans, metrics in zip(tasks, sizes, started, small, strict=True):
            try:
                if metrics is None:
                    parts = [] if spans else [_measure_span(task, 0, size)]
                    for span in spans:
                        parts.append(span.result())
                        if progress:
                            progress(done + size * len(parts) // len(spans), total)
                    task.baseline.values.verify()
                    task.candidate.values.verify()
                    metrics = merge(parts)
                outcomes.append(metrics)
            except UnreadableError as error:
                outcomes.append(error)
            done += size
            if progress:
                progress(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
    return outcomes


def _start(task: Task, size: int, pool: ThreadPoolExecutor) -> Sequence[Future[Metrics]]:
    """Queue a task's spans, or none if it is too small to be worth a thread."""
    item_size = _item_size(task.baseline.dtype, task.candidate.dtype)
    if size * item_size < _THREADED_BYTES:
        return ()
    place = None
    if not _is_splittable(task):
        from twinrun.comparison.metrics.stored_order import in_stored_order
        from twinrun.sources.values.strided import TiledValues

        if reordered := in_stored_order(task.baseline, task.candidate):
            baseline, candidate, place = reordered
            task = Task(baseline, candidate, task.tolerance)
            if isinstance(baseline.values, TiledValues):
                # Tiles give no CRC, so that pass starts now. Damage shows in the last `verify`.
                pool.submit(baseline.values.verify)
                pool.submit(candidate.values.verify)
    span = SPAN_BLOCKS * (BLOCK_BYTES // item_size) if _is_splittable(task) else size
    return [
        pool.submit(_measure_span, task, start, min(start + span, size), place)
        for start in range(0, size, span)
    ]


def _is_splittable(task: Task) -> bool:
    return task.baseline.values.splittable and task.candidate.values.splittable


def _measure_span(
    task: Task, start: int, stop: int, place: Callable[[int], int] | None = None
) -> Metrics:
    baseline, candidate, tolerance = task
    size = BLOCK_BYTES // _item_size(baseline.dtype, candidate.dtype)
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
    return metrics.moved(place) if place else metrics


@cache
def _item_size(*dtypes: str) -> int:
    try:
        return max(numpy_dtype(dtype).itemsize for dtype in dtypes)
    except TypeError:  # Quantised and packed types are read as float32.
        return 4
