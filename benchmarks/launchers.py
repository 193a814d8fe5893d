"""Our own time for each launch, the gain from --parallel, and `compare` on Ray.

The clusters are those of the integration tests, and are up before any clock starts.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, interleaved_costs, print_table, run_process
from tests.integration.clusters import ray_cluster, slurm_cluster
from twinrun.base.threads import available_cores

COPY = "import shutil, sys; shutil.copy('x.npy', sys.argv[1])"


def own_time(folder, launches=40):
    """Everything that twinrun adds to bare launches, its own start and the probe's included."""
    bare = ["sh", "-c", f'for _ in $(seq {launches}); do "$@"; done', "sh"]
    commands = {
        "alone": [*bare, sys.executable, "-c", COPY, "y.npy"],
        "ours": [*TWINRUN, "repeat", "-n", launches, "--", sys.executable, "-c", COPY, "{out}"],
    }
    alone, ours = interleaved_costs(commands, runs=3, cwd=folder).values()
    wall, cpu = (ours.wall - alone.wall) / launches, (ours.cpu - alone.cpu) / launches
    return "own time a launch", f"{cpu:.3f} s of CPU", f"{wall:.3f} s", "under 0.2 s"


def parallel_gain(folder, launcher, env):
    repeat = [*TWINRUN, "repeat", "-n", 8, "--launcher", launcher, "--parallel"]
    job = ["--", "sh", "-c", "sleep 5 && cp x.npy {out}"]
    serial, parallel = (run_process([*repeat, n, *job], cwd=folder, env=env).wall for n in (1, 4))
    return (
        f"8 launches of 5 s, --parallel 4, {launcher}",
        f"{parallel:.1f} s against {serial:.1f} s",
        f"{parallel / serial:.2f}x",
        "at most 0.4x",
    )


def compare_on_ray(folder, env):
    """At ten times the reference size. What joining the cluster costs shows on one small file."""
    large = [*TWINRUN, "compare", "large/base", "large/near", "--contract", "contract.toml"]
    small, on_ray = [*TWINRUN, "compare", "x.npy", "y.npy"], ["--launcher", "ray"]
    commands = dict(enumerate([large, large + on_ray, small, small + on_ray]))
    costs = interleaved_costs(commands, runs=2, cwd=folder, env=env)
    local, remote, small_local, small_remote = (cost.wall for cost in costs.values())
    joined = remote - (small_remote - small_local)
    return [
        (
            f"compare on Ray, 2.9 GB a side, {what}",
            f"{wall:.1f} s against {local:.1f} s",
            f"{wall / local:.2f}x",
            target,
        )
        for what, wall, target in (
            ("joining the cluster apart", joined, "at most 2x"),
            ("the whole command", remote, "-"),
        )
    ]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("x.npy", "y.npy"):
            np.save(folder / file, np.arange(1000.0))
        write_runs(folder)
        rows = [own_time(folder), parallel_gain(folder, "local", None)]
        for launcher, cluster in (("ray", ray_cluster), ("slurm", slurm_cluster)):
            with cluster() as variables:
                rows.append(parallel_gain(folder, launcher, os.environ | variables))
        with ray_cluster(cpus_a_node=max(1, available_cores() // 2)) as variables:
            rows += compare_on_ray(folder, os.environ | variables)
    print_table(("Measure", "Detail", "Result", "Target"), rows)


if __name__ == "__main__":
    main()
