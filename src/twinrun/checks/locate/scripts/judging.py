"""From two recorded launches to their layers."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from twinrun.checks.locate.ends import pair_names
from twinrun.checks.locate.errors import relative_error
from twinrun.checks.locate.findings import SampleTally
from twinrun.checks.locate.rounding import unit_of
from twinrun.checks.locate.scoring import HARMLESS
from twinrun.checks.locate.scripts.tapes import StoredTape, tape_paths
from twinrun.checks.locate.store import Spill, TensorStore
from twinrun.contract import Criteria
from twinrun.launching.launch import Launch
from twinrun.launching.options import LaunchOptions
from twinrun.launching.outputs import collect_outputs
from twinrun.tensors.dtypes import Array, dtype_name

Ends = dict[str, tuple[int | Array, int | Array]]
"""By name, the baseline's and the candidate's tensor: its number on the tape, or its values."""


@dataclass(frozen=True)
class ScriptRun:
    recorded: Launch
    plain: Mapping[str, Array]
    saved: Mapping[str, Array]
    """What the script saved when it ran plainly, and when it was recorded."""


class SavedArrays(Mapping[str, Array]):
    """A launch's outputs, read from their files one at a time."""

    def __init__(self, launch: Launch, criteria: Criteria, options: LaunchOptions) -> None:
        tensors = collect_outputs(launch, options).tensors
        self._tensors = {each.name: each for each in tensors if criteria.selects(each.name)}

    def __getitem__(self, name: str) -> Array:
        return self._tensors[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def judge_scripts(
    baseline: ScriptRun, candidate: ScriptRun, tally: SampleTally, options: LaunchOptions
) -> None:
    """Each process that ran a model is one sample."""
    ours, theirs = (_tapes(run, options) for run in (baseline, candidate))
    if not ours or len(ours) != len(theirs):
        tally.gap(
            f"Processes that ran torch's ops: {len(ours)} of the baseline, {len(theirs)} of the "
            "candidate. They must pair one to one. Ops in a fork are not recorded."
        )
        return
    names = pair_names(baseline.saved, candidate.saved)
    for name in sorted(baseline.saved.keys() - names.keys()):
        tally.gap(f"The baseline's output '{name}' has no partner. Leave it out with --exclude.")
    found = [
        _find_ends(pair, baseline, candidate, names) for pair in zip(ours, theirs, strict=True)
    ]
    outside = [name for name in names if not any(name in ends for ends in found)]
    explained = 0.0
    for number, (first, second, ends) in enumerate(zip(ours, theirs, found, strict=True)):
        if first.file.tape.stopped or second.file.tape.stopped:
            missing = (name for name in names if name not in ends)
            ends |= {name: (baseline.saved[name], candidate.saved[names[name]]) for name in missing}
        elif outside or not ends:
            ends |= _model_results(first, second, tally)
        with closing(first), closing(Spill(0)) as spill:
            old, new = (
                tape.reader.recording(
                    TensorStore(spill), {name: end[side] for name, end in ends.items()}, tape.run
                )
                for side, tape in enumerate((first, second))
            )
            tally.add(f"process {number}" if len(ours) > 1 else "the launch", old, new)
            for name in ends:
                arrays = [each.values[each.outputs[name]] for each in (new, old)]
                units = (unit_of(dtype_name(each.dtype)) for each in arrays)
                explained = max(explained, relative_error(*arrays), *units)
    for name, other in names.items():
        if name not in baseline.plain or other not in candidate.plain:
            continue
        error = relative_error(candidate.plain[other], baseline.plain[name])
        tally.note_output(error)
        if error > HARMLESS * explained:
            where = "was computed outside torch" if name in outside else "was not recorded as it is"
            tally.gap(f"'{name}' {where}, and differs by {error:.2g}: more than its layers do.")


def _tapes(run: ScriptRun, options: LaunchOptions) -> list[StoredTape]:
    tapes = (StoredTape(path, options.env) for path in tape_paths(run.recorded))
    return sorted(tapes, key=lambda tape: tape.file.rank or 0)


def _find_ends(
    tapes: tuple[StoredTape, StoredTape],
    baseline: ScriptRun,
    candidate: ScriptRun,
    names: dict[str, str],
) -> Ends:
    """The saved arrays that both processes computed in torch."""
    ends: Ends = {}
    for name, other in names.items():
        ours = tapes[0].reader.find_output(baseline.saved[name])
        theirs = tapes[1].reader.find_output(candidate.saved[other])
        if ours is not None and theirs is not None:
            ends[name] = ours, theirs
    return ends


def _model_results(first: StoredTape, second: StoredTape, tally: SampleTally) -> Ends:
    """Call by call, or by value where one script calls its model more often."""
    ours, theirs = first.file.tape.results, second.file.tape.results
    if len(ours) == len(theirs):
        return {f"call {n}": pair for n, pair in enumerate(zip(ours, theirs, strict=True), 1)}
    names = pair_names(
        {f"call {n}": first.reader.array(each) for n, each in enumerate(ours, 1)},
        {str(each): second.reader.array(each) for each in theirs},
    )
    if len(names) < len(ours):
        tally.gap(f"Only {len(names)} of the baseline's {len(ours)} model calls have a partner.")
    return {name: (ours[int(name[5:]) - 1], int(other)) for name, other in names.items()}
