"""Answers and launch counts of `twinrun bisect`, on scripted jobs and on real ones.

python -m benchmarks.bisect                    # everything
python -m benchmarks.bisect --workloads np_*   # only some of the real jobs
"""

import argparse
import os
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from itertools import combinations, product
from pathlib import Path
from statistics import median

from benchmarks.measuring import print_table, run_process
from tests.checks.bisect.oracles import EVERY_CANDIDATE, Job, flaky_searches, search
from tests.workloads.answers import ANSWERS, bisect_workload, is_right, launch_count
from twinrun.launching.controls import find_controls
from twinrun.launching.controls.injection import launch_environment

SIMULATIONS = 2000
MOST_LAUNCHES = {0: 8, 1: 20, 2: 29}
"""By the number of controls in the cure, where launches always differ."""


MISLEADING = ("seed", "hash-seed")
"""Suspects that are wrong for nearly every scripted job."""


def always_differing():
    for (causes, most), suspects in product(MOST_LAUNCHES.items(), [(), MISLEADING]):
        cures = [set(cure) for cure in combinations(EVERY_CANDIDATE, causes)]
        outcomes = [search(Job([cure] if cure else []), suspects=suspects) for cure in cures]
        right = sum(o.cure == (cure or None) for cure, o in zip(cures, outcomes, strict=True))
        worst = max(outcome.launches for outcome in outcomes)
        met = right == len(cures) and worst <= most
        yield causes or "none helps", len(suspects), f"{right} of {len(cures)}", worst, most, met


def flaky():
    kinds = ("always the same", True), ("new each time", False)
    for (odd, same), suspects in product(kinds, [(), MISLEADING]):
        results = list(flaky_searches(SIMULATIONS, one_odd_result=same, suspects=suspects))
        right = sum(outcome.cure == cure for cure, outcome in results) / SIMULATIONS
        wrong = sum(outcome.cure not in (cure, None) for cure, outcome in results) / SIMULATIONS
        mean = sum(outcome.launches for _, outcome in results) / SIMULATIONS
        met = right >= 0.9 and wrong < 0.01
        yield odd, len(suspects), f"{right:.1%}", f"{wrong:.1%}", f"{mean:.0f}", met


def probe_seconds():
    """What the probe adds to a NumPy job, which would import `re` and `typing` in any case."""
    command = [sys.executable, "-c", "import numpy.random"]
    controls = find_controls(["seed", "hash-seed", "entropy", "single-thread"])
    probed, plain = [], []
    for _ in range(11):
        with tempfile.TemporaryDirectory() as folder:
            variables = launch_environment(controls, os.environ, Path(folder))
            probed.append(run_process(command, env={**os.environ, **variables}).wall)
        plain.append(run_process(command).wall)
    return max(min(probed) - min(plain), 0.0)


def workloads(names):
    in_probe = probe_seconds()
    for name in names:
        print(f"bisecting {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            report = bisect_workload(name, folder)
            elapsed = time.perf_counter() - started
        in_launches = sum(run.ended - run.started for stage in report.stages for run in stage.runs)
        launches = launch_count(report)
        own = (elapsed - in_launches) / launches + in_probe
        answer = ANSWERS[name]
        always_differs = not answer["repeatable"] and "launches" not in answer
        most = MOST_LAUNCHES[min(map(len, answer["cures"]), default=0)] if always_differs else None
        found = " + ".join(report.minimal_controls or ()) or report.status
        right = is_right(name, report)
        met = right and launches <= (most or launches) and own < 0.2
        yield name, found, "yes" if right else "NO", launches, most or "", f"{own:.3f}", met


def show(title, header, rows):
    rows = list(rows)
    print(f"{title}\n")
    print_table([*header, "Target"], [(*row[:-1], "met" if row[-1] else "MISSED") for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workloads", nargs="*", default=["*"], metavar="GLOB")
    globs = parser.parse_args().workloads
    show(
        f"Scripted jobs that always differ: every cure among {len(EVERY_CANDIDATE)} controls",
        ["Causes", "Suspects", "Right", "Most launches", "Allowed"],
        always_differing(),
    )
    show(
        f"{SIMULATIONS} scripted jobs that differ in one launch of five, with 150 launches each",
        ["Odd result", "Suspects", "Right cure (90% or more)", "Wrong (under 1%)", "Mean launches"],
        flaky(),
    )
    real = list(workloads(name for name in ANSWERS if any(fnmatchcase(name, g) for g in globs)))
    show(
        "Real jobs",
        ["Job", "Answer", "Right", "Launches", "Allowed", "Own seconds a launch (under 0.2)"],
        real,
    )
    if counts := [row[3] for row in real if 1 in map(len, ANSWERS[row[0]]["cures"])]:
        print(f"Median launches for one cause: {median(counts):g} (target: 11)")


if __name__ == "__main__":
    main()
