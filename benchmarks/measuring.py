"""Timing whole processes, and printing the results."""

import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

TWINRUN = (sys.executable, "-m", "twinrun")

# A child's peak memory starts at its parent's, so a bare interpreter does the launching.
_TIMER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
wall = time.perf_counter() - started
with open(sys.argv[1], "w") as file:
    print(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024,
          os.waitstatus_to_exitcode(status), file=file)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mib: float


def run_process(command, *, expect=0, env=None, cwd=None):
    """Run once. Any other exit code than `expect` ends the benchmark."""
    with tempfile.NamedTemporaryFile("r") as figures:
        timed = [sys.executable, "-S", "-c", _TIMER, figures.name, *map(str, command)]
        result = subprocess.run(timed, env=env, cwd=cwd, capture_output=True, text=True, check=True)
        *cost, code = map(float, figures.read().split())
    if code != expect:
        sys.exit(f"{command} exited with {code:g}, not {expect}\n{result.stdout}{result.stderr}")
    return Cost(*cost)


def median_cost(command, runs=5, **options):
    return interleaved_costs({"": command}, runs, **options)[""]


def interleaved_costs(commands, runs=5, **options):
    """Median times and the highest memory, by name, after a round that warms the cache.

    The commands take turns, so that a machine whose speed drifts treats them alike.
    """
    rounds = [
        {name: run_process(command, **options) for name, command in commands.items()}
        for _ in range(runs + 1)
    ]
    costs = {}
    for name in commands:
        walls, cpus, peaks = zip(*(each[name] for each in rounds[1:]), strict=True)
        costs[name] = Cost(statistics.median(walls), statistics.median(cpus), max(peaks))
    return costs


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
