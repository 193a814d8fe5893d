"""The CI gate: false alarms and detection against noise; a snapshot's size, speed and accuracy."""

import tempfile
from pathlib import Path

import numpy as np

import twinrun
from benchmarks.chunks import write_runs
from benchmarks.measuring import TWINRUN, median_cost, print_table
from twinrun.checks.snapshot import take_snapshot
from twinrun.formats import collect
from twinrun.snapshots.document import snapshot_text

TRIALS = 200
TENSORS = 40
NOISE_RUNS = 3
SIZE = 1024
ESTIMATES = 500

# Each draws `size` values of variance 1, and says whether the detection target applies. Noise in
# few directions cannot be told from a change of 3x by four launches, so the limit widens there.
NOISES = {
    "Gaussian": (SIZE, lambda random, size: random.standard_normal(size), True),
    "Student's t, 3 degrees": (
        SIZE,
        lambda random, size: random.standard_t(3, size) / 3**0.5,
        True,
    ),
    "sparse, 2% of elements": (
        SIZE,
        lambda random, size: random.standard_normal(size) * (random.random(size) < 0.02) * 50**0.5,
        False,
    ),
    "Gaussian, in scalars": (1, lambda random, size: random.standard_normal(size), False),
}


def noise_trial(seed, size, draw):
    """Whether a rerun did not pass, and whether a change in one tensor was found there."""
    random = np.random.default_rng(seed)
    scales = {f"chunk_{step}": 1e-6 * 1.2**step for step in range(TENSORS)}
    truth = {name: random.uniform(1, 2, size) for name in scales}
    baseline, rerun, *noise = (
        {name: truth[name] + scale * draw(random, size) for name, scale in scales.items()}
        for _ in range(NOISE_RUNS + 2)
    )
    alarmed = not twinrun.compare(baseline, rerun, noise=noise).passed

    name = f"chunk_{seed % TENSORS}"
    change = random.standard_normal(size)
    run_to_run = scales[name] * (2 * size) ** 0.5
    changed = rerun | {name: rerun[name] + 3 * run_to_run * change / np.linalg.norm(change)}
    rows = twinrun.compare(baseline, changed, noise=noise).rows
    return alarmed, any(row.name == name and row.status == "differs" for row in rows)


def noise_rows():
    for label, (size, draw, must_detect) in NOISES.items():
        alarms, found = np.mean([noise_trial(seed, size, draw) for seed in range(TRIALS)], axis=0)
        yield f"false alarms, {label}", f"{alarms:.1%}", "at most 2%", met(alarms <= 0.02)
        target = ("at least 95%", met(found >= 0.95)) if must_detect else ("none", "")
        yield f"3x change found, {label}", f"{found:.1%}", *target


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
    print_table(("Measure", "Measured", "Target", "Met"), rows)


if __name__ == "__main__":
    main()
