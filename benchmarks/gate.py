"""The CI gate: false alarms and detection against noise; a snapshot's size, speed and accuracy."""

import tempfile
import tomllib
from pathlib import Path

import numpy as np

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, median_cost, print_table
from twinrun.checks.calibrate import calibrate, contract_text
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.sources import collect

TRIALS = 200
TENSORS = 41
"""Forty are rerun as they were, and one is changed."""
NOISE_RUNS = 3
SIZE = 1024
ESTIMATES = 500


def gaussian(random, size=SIZE):
    return random.standard_normal((TENSORS, size))


def heavy_tailed(random):
    return random.standard_t(3, (TENSORS, SIZE)) / 3**0.5


def two_spikes(random):
    noise = np.zeros((TENSORS, SIZE))
    np.put_along_axis(noise, random.integers(SIZE, size=(TENSORS, 2)), gaussian(random, 2), 1)
    return noise


# Each draws the noise of one launch. The targets apply to the first two.
NOISES = {
    "Gaussian": gaussian,
    "Student's t, 3 degrees": heavy_tailed,
    "Student's t, 2 degrees": lambda random: random.standard_t(2, (TENSORS, SIZE)),
    "size swings by launch": lambda random: gaussian(random) * random.lognormal(0, 0.5),
    "size swings by tensor and launch": lambda random: (
        gaussian(random) * random.lognormal(0, 0.5, (TENSORS, 1))
    ),
    "two spikes a tensor": two_spikes,
    "Gaussian, in scalars": lambda random: gaussian(random, 1),
}
WITH_TARGETS = ("Gaussian", "Student's t, 3 degrees")


def make_trial(seed, draw, times):
    """Launches, and a rerun whose named tensor moved by `times` the run-to-run distance."""
    random = np.random.default_rng(seed)
    noises = np.array([draw(random) for _ in range(NOISE_RUNS + 2)])
    # The median over all tensors: one tensor's own few launches would give a noisy yardstick.
    run_to_run = np.median(np.sqrt(2 * noises.var(axis=0, ddof=1).sum(axis=1)))
    step, change = seed % TENSORS, random.standard_normal(noises.shape[2])
    noises[-1, step] += times * run_to_run * change / np.linalg.norm(change)

    truth = random.uniform(1, 2, noises.shape[1:])
    scales = 1e-6 * 1.2 ** np.arange(TENSORS)[:, None]
    names = [f"chunk_{step}" for step in range(TENSORS)]
    *launches, rerun = (dict(zip(names, truth + scales * each, strict=True)) for each in noises)
    return launches, rerun, names[step]


def outcome(report, changed):
    """Whether any unchanged tensor did not pass, and whether the changed one was found."""
    rows = {row.name: row for row in report.rows}
    found = rows.pop(changed).status == "differs"
    return not all(row.passed for row in rows.values()), found


def noise_trial(seed, draw):
    (baseline, *noise), rerun, changed = make_trial(seed, draw, times=3)
    return outcome(twinrun.compare(baseline, rerun, noise=noise, jobs=1), changed)


def contract_trial(seed, draw, folder):
    """The gate that the manual builds: a calibrated contract and a snapshot."""
    launches, rerun, changed = make_trial(seed, draw, times=10)
    runs = [collect(launch) for launch in launches]
    contract = tomllib.loads(contract_text(calibrate(runs, margin=3)))
    path = folder / "trial.snapshot.json"
    path.write_text(snapshot_text(take_snapshot(runs[0])))
    return outcome(twinrun.compare(path, rerun, contract=contract, jobs=1), changed)


def noise_rows():
    for label, draw in NOISES.items():
        alarms, found = np.mean([noise_trial(seed, draw) for seed in range(TRIALS)], axis=0)
        targets = [("at most 2%", met(alarms <= 0.02)), ("at least 95%", met(found >= 0.95))]
        for_alarms, for_found = targets if label in WITH_TARGETS else [("none", "")] * 2
        yield f"false alarms, {label}", f"{alarms:.1%}", *for_alarms
        yield f"3x change found, {label}", f"{found:.1%}", *for_found


def contract_rows(folder):
    for label in WITH_TARGETS:
        trials = [contract_trial(seed, NOISES[label], folder) for seed in range(TRIALS)]
        alarms, found = np.mean(trials, axis=0)
        yield f"contract and snapshot: false alarms, {label}", f"{alarms:.1%}", "none", ""
        yield f"contract and snapshot: 10x change found, {label}", f"{found:.1%}", "none", ""


def dense(random, values):
    return values + 1e-5 * random.standard_normal(values.size, np.float32)


def sparse(random, values):
    changed = values.copy()
    changed[random.choice(values.size, random.integers(1, 11), replace=False)] += 0.5
    return changed


def permuted(random, values):
    """Two neighbouring runs of elements change places, from single elements to halves."""
    length = int((values.size // 2) ** random.random())
    start = random.integers(values.size - 2 * length + 1)
    changed = values.copy()
    changed[start : start + 2 * length] = np.roll(values[start : start + 2 * length], length)
    return changed


def estimate_rows(folder):
    random = np.random.default_rng(0)
    sizes = np.geomspace(300, 300_000, ESTIMATES).astype(int)
    baseline = {f"t{i}": random.standard_normal(size, np.float32) for i, size in enumerate(sizes)}
    path = folder / "estimates.snapshot.json"
    path.write_text(snapshot_text(take_snapshot(collect(baseline))))
    for change in (dense, sparse, permuted):
        candidate = {name: change(random, values) for name, values in baseline.items()}
        estimated, true = (
            np.array([row.relative_l2 for row in twinrun.compare(side, candidate).rows])
            for side in (path, baseline)
        )
        errors = np.abs(estimated / true - 1)
        share = np.mean(errors <= 0.2)
        measured = f"{share:.1%} (worst {errors.max():.0%} off)"
        label = f"relative L2 within 20%, {change.__name__} errors"
        yield label, measured, "at least 99%", met(share >= 0.99)


def reference_rows(folder):
    write_runs(folder)
    path = folder / "base.snapshot.json"
    writing = median_cost([*TWINRUN, "snapshot", folder / "base", "-o", path])
    sides = folder / "base", folder / "near"
    comparing = median_cost([*TWINRUN, "compare", *sides, "--contract", folder / "contract.toml"])
    size, ratio = path.stat().st_size / 1000, writing.wall / comparing.wall
    yield "snapshot of the reference run", f"{size:.0f} KB", "at most 200 KB", met(size <= 200)
    measured = f"{ratio:.2f}x ({writing.wall:.2f} s against {comparing.wall:.2f} s)"
    yield "writing it, over a full compare", measured, "at most 3x", met(ratio <= 3)


def met(holds):
    return "yes" if holds else "NO"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [*reference_rows(folder), *estimate_rows(folder), *noise_rows()]
        rows += contract_rows(folder)
    print_table(("Measure", "Measured", "Target", "Met"), rows)


if __name__ == "__main__":
    main()
