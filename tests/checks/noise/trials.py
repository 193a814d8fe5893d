"""Seeded launches under several kinds of noise, and a rerun in which one tensor changed."""

import tomllib

import numpy as np

import twinrun
from twinrun.checks.calibrate.contract import contract_text
from twinrun.checks.calibrate.limits import calibrate
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import take_snapshot
from twinrun.sources import collect

TENSORS = 41
"""Forty are rerun as they were, and one is changed."""
NOISE_RUNS = 3
SIZE = 1024


def gaussian(random, size=SIZE):
    return random.standard_normal((TENSORS, size))


def heavy_tailed(random):
    return random.standard_t(3, (TENSORS, SIZE)) / 3**0.5


def two_spikes(random):
    noise = np.zeros((TENSORS, SIZE))
    np.put_along_axis(noise, random.integers(SIZE, size=(TENSORS, 2)), gaussian(random, 2), 1)
    return noise


# Each draws the noise of one launch.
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
STEADY_NOISES = ("Gaussian", "Student's t, 3 degrees")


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


def noise_trial(seed, draw, times=3):
    (baseline, *noise), rerun, changed = make_trial(seed, draw, times)
    return outcome(twinrun.compare(baseline, rerun, noise=noise, jobs=1), changed)


def contract_trial(seed, draw, folder):
    """The gate that the manual builds: a calibrated contract and a snapshot."""
    launches, rerun, changed = make_trial(seed, draw, times=10)
    runs = [collect(launch) for launch in launches]
    contract = tomllib.loads(contract_text(calibrate(runs, margin=3)))
    path = folder / "trial.snapshot.json"
    path.write_text(snapshot_text(take_snapshot(runs[0])))
    return outcome(twinrun.compare(path, rerun, contract=contract, jobs=1), changed)
