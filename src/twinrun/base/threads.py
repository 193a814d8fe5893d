"""The threads that compare. `--jobs` bounds them once, at the door, and no figure depends on it."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_LIMIT: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def thread_limit(jobs: int | None) -> Iterator[None]:
    token = _LIMIT.set(jobs)
    try:
        yield
    finally:
        _LIMIT.reset(token)


def thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_LIMIT.get() or available_cores())
