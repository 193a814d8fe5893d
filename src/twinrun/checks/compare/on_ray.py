"""Measuring pairs of tensors on Ray's workers. Paths go out, and only metrics come back."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.base.threads import thread_limit
from twinrun.base.version import VERSION
from twinrun.comparison.metrics.measure import (
    Measure,
    Outcome,
    Outcomes,
    Progress,
    Task,
    measure_all,
)
from twinrun.launching.backends.ray_cluster import (
    Stamps,
    check_nodes,
    connected,
    difference_here,
    last_line,
    living_nodes,
    stamps,
)
from twinrun.tensors.tensor import ArrayValues

_BATCHES_A_CORE = 8
_FILES_CHECKED_FIRST = 16


def measure_on_ray(address: str | None) -> Measure:
    """Like `measure_all`, with the same results. Each call holds a connection of its own."""
    return partial(_measure, address)


def _measure(address: str | None, tasks: Sequence[Task], progress: Progress | None) -> Outcomes:
    far = {index: task for index, task in enumerate(tasks) if _is_in_files(task)}
    near = {index: task for index, task in enumerate(tasks) if index not in far}
    with connected(address) as ray:
        nodes = [node for node in living_nodes(ray) if node["Resources"].get("CPU")]
        if not nodes:
            raise TwinrunError("no Ray node has a CPU to offer. Add a worker node.")
        files = _files(list(far.values()))
        check_nodes(ray, nodes, files[:: len(files) // _FILES_CHECKED_FIRST + 1] + files[-1:])
        cores = int(sum(node["Resources"]["CPU"] for node in nodes))
        outcomes = dict(zip(near, measure_all(list(near.values())), strict=True))
        outcomes.update(_on_workers(ray, far, cores, progress))
    yield from (outcomes[index] for index in range(len(tasks)))


def _is_in_files(task: Task) -> bool:
    """Values that we hold already are cheaper to measure than to send."""
    return not any(isinstance(side.values, ArrayValues) for side in task[:2])


def _files(tasks: Sequence[Task]) -> list[str]:
    return list(dict.fromkeys(side.path for task in tasks for side in task[:2] if side.path))


def _on_workers(
    ray: Any, tasks: dict[int, Task], cores: int, progress: Progress | None
) -> Iterator[tuple[int, Outcome]]:
    total, done = sum(task.baseline.size for task in tasks.values()), 0
    remote = ray.remote(num_cpus=1)(measure_batch)
    pending = {}
    for indices in _batches(tasks, total / (cores * _BATCHES_A_CORE)):
        batch = [tasks[index] for index in indices]
        pending[remote.remote(batch, VERSION, os.getcwd(), stamps(_files(batch)))] = indices
    while pending:
        (ready,), _ = ray.wait(list(pending))
        indices = pending.pop(ready)
        try:
            outcomes = ray.get(ready)
        except ray.exceptions.RayError as error:
            raise TwinrunError(
                f"Ray could not measure {tasks[indices[0]].baseline.name}: {last_line(error)}. "
                "Check the cluster, or compare without --launcher ray."
            ) from None
        if isinstance(outcomes, str):
            raise TwinrunError(outcomes)
        yield from zip(indices, outcomes, strict=True)
        done += sum(tasks[index].baseline.size for index in indices)
        if progress:
            progress(done, total)


def _batches(tasks: dict[int, Task], elements: float) -> Iterator[list[int]]:
    """Neighbours stay together, since they often share a file."""
    batch: list[int] = []
    size = 0
    for index, task in tasks.items():
        batch.append(index)
        size += task.baseline.size
        if size > elements:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def measure_batch(
    tasks: list[Task], version: str, folder: str, files: Stamps
) -> list[Outcome] | str:
    """The task. Another file under the same path must not be measured in place of ours."""
    with thread_limit(1):
        return difference_here(version, folder, files) or list(measure_all(tasks))
