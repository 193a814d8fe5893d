"""The CI gate: false alarms and detection against noise; a snapshot's size, speed and accuracy."""

import tempfile
from pathlib import Path

import numpy as np

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, median_cost, print_table
from tests.checks.noise.trials import NOISES, STEADY_NOISES, contract_trial, noise_trial
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.sources import collect

TRIALS = 200
ESTIMATES = 500


def noise_rows():
    for label, draw in NOISES.items():
        alarms, found = np.mean([noise_trial(seed, draw) for seed in range(TRIALS)], axis=0)
        targets = [("at most 2%", met(alarms <= 0.02)), ("at least 95%", met(found >= 0.95))]
        for_alarms, for_found = targets if label in STEADY_NOISES else [("none", "")] * 2
        yield f"false alarms, {label}", f"{alarms:.1%}", *for_alarms
        yield f"3x change found, {label}", f"{found:.1%}", *for_found


def contract_rows(folder):
    for label in STEADY_NOISES:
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
