"""The command that goes on from an outcome."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from twinrun.contract import Criteria
from twinrun.report.locate import LocateFindings
from twinrun.runners import runs_in_onnx_runtime
from twinrun.runners.setup import EngineSetup


def next_command(
    setup: EngineSetup, criteria: Criteria, found: LocateFindings, frames: dict[str, int]
) -> list[str] | None:
    """`frames` gives each sample's number. None if an argument is a Python object."""
    if command := compare_saved_layer(found):
        return command
    setup = replace(setup, reference=None)
    if found.outcome == "baseline_varies":
        assert setup.baseline is not None
        options = setup.provider_options if runs_in_onnx_runtime(setup.baseline) else {}
        setup = replace(setup, candidate=setup.baseline, baseline=None, provider_options=options)
    coarse = found.smallest_visible.keys() - {"float32"} and not found.costliest
    is_settled = found.verdict == "pass" and (criteria.contract.has_limits or not coarse)
    if is_settled or (words := setup.command_line()) is None:
        return None
    for flag, globs in (("--include", criteria.include), ("--exclude", criteria.exclude)):
        words += [word for glob in globs for word in (flag, glob)]
    if found.verdict == "pass":
        return ["twinrun", "locate", *words, "--frames", str(frames[found.sample]), "--sensitivity"]
    if found.outcome in ("blamed", "doubtful"):
        numbers = sorted({frames[fault.samples[0]] for fault in found.faults})
        words += ["--frames", ",".join(map(str, numbers)), "--save", unused_folder()]
        return ["twinrun", "locate", *words]
    if setup.frames:
        words += ["--frames", ",".join(map(str, setup.frames))]
    return None if words[0].startswith("tensorrt:") else ["twinrun", "engine", *words]


def compare_saved_layer(found: LocateFindings) -> list[str] | None:
    if saved := found.faults and found.faults[0].saved:
        folder = Path(saved[0]).parent
        return ["twinrun", "compare", str(folder / "expected.npz"), str(folder / "actual.npz")]
    return None


def unused_folder() -> str:
    names = (f"layers-{number}" if number > 1 else "layers" for number in count(1))
    return next(name for name in names if not Path(name).exists())
