"""Launches as Ray tasks. Ray ends a driver's tasks with it, so a resume finds none running."""

import os
import select
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.launching.backends import Ending, Job
from twinrun.launching.backends.ray_cluster import (
    Node,
    check_nodes,
    connected,
    living_nodes,
    on_node,
)
from twinrun.launching.backends.supervised import Supervisor, wait_until_over
from twinrun.launching.options import LaunchOptions
from twinrun.probe.variables import numeric_variables

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_CANCEL_SECONDS = 20


class RayLauncher:
    def __init__(self, options: LaunchOptions, shared_file: Path) -> None:
        self._tasks: dict[Any, Job] = {}
        self._variables = numeric_variables(os.environ)
        self._variables |= {name: os.environ[name] for name in _SEARCH_PATHS if name in os.environ}
        with ExitStack() as stack:
            self._ray = ray = stack.enter_context(connected(options.ray_address))
            needs = {"CPU": options.cpus or 1, "GPU": options.gpus or 0}
            nodes = _fitting(living_nodes(ray), needs, options.host)
            check_nodes(ray, nodes, [str(shared_file)])
            self._task = ray.remote(
                num_cpus=needs["CPU"],
                num_gpus=needs["GPU"],
                max_retries=0,  # Ray would try again in the same folder.
                scheduling_strategy=on_node(ray, nodes[0]) if options.host else "DEFAULT",
            )(run_launch)
            self._connection = stack.pop_all()

    def start(self, job: Job) -> None:
        self._tasks[self._task.options(name=job.name).remote(job.folder, self._variables)] = job

    def adopt(self, job: Job) -> bool:
        wait_until_over(job.folder)
        return False

    def wait(self, seconds: float) -> list[Ending]:
        ready, _ = self._ray.wait(list(self._tasks), timeout=seconds)
        return [self._ending(task) for task in ready]

    def cancel(self, jobs: Collection[Job]) -> None:
        tasks = [task for task, job in self._tasks.items() if job in jobs]
        for task in tasks:
            del self._tasks[task]
            self._ray.cancel(task)
        if tasks:
            self._ray.wait(tasks, num_returns=len(tasks), timeout=_CANCEL_SECONDS)

    def close(self) -> None:
        self._connection.close()

    def _ending(self, task: Any) -> Ending:
        job = self._tasks.pop(task)
        try:
            self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            wait_until_over(job.folder)
            cause = getattr(error, "cause", None)
            return Ending(job, lost=f"lost its Ray worker ({cause or type(error).__name__})")
        return Ending(job)


def run_launch(folder: Path, variables: Mapping[str, str]) -> None:
    """The task. The launch gets the worker's environment, but the controller's numeric variables.

    Ray sets OMP_NUM_THREADS to the task's CPUs, which would hide every race between threads.
    """
    replaced = numeric_variables(os.environ)
    kept = {name: value for name, value in os.environ.items() if name not in replaced}
    with Supervisor(folder, {**kept, **variables}) as supervisor:
        supervisor.begin(folder)
        # Ray delivers a cancellation only between two calls.
        while not select.select([supervisor], [], [], 0.2)[0]:
            pass


def _fitting(nodes: list[Node], needs: dict[str, int], host: str | None) -> list[Node]:
    """The nodes that a launch may land on. Ray itself would queue it for ever if there is none."""
    if host:
        known = {node["NodeManagerHostname"] for node in nodes}
        keys = "NodeManagerHostname", "NodeManagerAddress", "NodeName"
        nodes = [node for node in nodes if host in (node[key] for key in keys)]
        if not nodes:
            raise TwinrunError(f"Ray has no node named '{host}'. {suggestion(host, sorted(known))}")
    fitting = [n for n in nodes if all(n["Resources"].get(k, 0) >= needs[k] for k in needs)]
    if not fitting:
        most = {kind: max(node["Resources"].get(kind, 0) for node in nodes) for kind in needs}
        raise TwinrunError(
            f"no Ray node has --cpus {needs['CPU']} and --gpus {needs['GPU']}: the most are "
            f"{most['CPU']:g} and {most['GPU']:g}. Ask for fewer, or add such a node."
        )
    return fitting
