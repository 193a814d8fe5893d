"""From the saved outputs that differ to the step that made them differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from twinrun.checks.trace.matching import counterparts, differing_exits
from twinrun.checks.trace.roots import CAUSES, Root, StepPair, detail_of
from twinrun.checks.trace.search import Search
from twinrun.checks.trace.traces import At, LaunchTraces, Trace
from twinrun.comparison.pairing import pair_up
from twinrun.probe.tracer.hashing import digest_of
from twinrun.report.document import Report
from twinrun.report.rows import Row
from twinrun.tensors.dtypes import STRING
from twinrun.tensors.tensor import Collection, Tensor

_BLOCK = 1 << 18
_FORMATS_OF_TORCH = ("torch", "safetensors")


@dataclass(frozen=True)
class Output:
    """A row that differs. A side is None where its launch did not save the row."""

    name: str
    first: Tensor | None
    second: Tensor | None
    worst: tuple[float | None, float | None] | None = None
    """One element that differs."""


@dataclass
class Blame:
    roots: list[Root] = field(default_factory=list)
    """Best first."""
    followed: list[str] = field(default_factory=list)
    """The outputs that were found in the traces."""
    inferred_from: At | None = None
    """When none was found: a step by which differing tensors left torch, followed instead."""
    lead: Root | None = None
    unreached: list[int] = field(default_factory=list)


def _differing_rows(comparison: Report) -> list[Row]:
    """Those that made the comparison fail."""
    if comparison.verdict != "fail":
        return []
    failed = [row for row in comparison.rows if row.verdict == "fail"]
    # Rows that were judged as detections carry no verdict of their own.
    return failed or [row for row in comparison.rows if not row.exact_equal]


def share_a_difference(untraced: Report, traced: Report) -> bool:
    first, second = ({row.name for row in _differing_rows(each)} for each in (untraced, traced))
    return not first or not first.isdisjoint(second)


def differing_outputs(comparison: Report, first: Collection, second: Collection) -> list[Output]:
    rows = {row.name: row for row in _differing_rows(comparison)}
    return [
        Output(
            pair.name,
            pair.baseline if isinstance(pair.baseline, Tensor) else None,
            pair.candidate if isinstance(pair.candidate, Tensor) else None,
            (row.worst.baseline, row.worst.candidate) if row.worst else None,
        )
        for pair in pair_up(first, second)
        if (row := rows.get(pair.name))
    ]


def find_blame(first: LaunchTraces, second: LaunchTraces, outputs: Sequence[Output]) -> Blame:
    search = Search(first, second)
    blame = Blame(followed=[output.name for output in outputs if _follow_output(search, output)])
    if not blame.followed:
        # Outputs are often scaled or packed in NumPy on their way to the file.
        saved = any(o.first and o.first.format in _FORMATS_OF_TORCH for o in outputs)
        is_text = any(o.first and o.first.dtype == STRING for o in outputs)
        for pair in _all_differing_exits(first, second):
            # What is neither is a number from `.item()`, which mostly goes to a log.
            if {"exit": True, "save": saved}.get(pair[0].site.kind, is_text):
                blame.inferred_from = blame.inferred_from or pair[0]
                search.follow(pair)
    blame.roots = search.finish()
    blame.unreached = sorted(search.unreached)
    blame.lead = _lead(first, second, blame.roots)
    return blame


def _follow_output(search: Search, output: Output) -> bool:
    """Find the output in the traces by its bytes, however it was saved."""
    first, second = (
        _makers(launch, tensor)
        for launch, tensor in zip(search.launches, (output.first, output.second), strict=True)
    )
    if output.first is None or output.second is None:
        return _follow_extra_output(search, first or second)
    exits = [[at for at in side if at.site.kind in ("exit", "save")] for side in (first, second)]
    pair = counterparts(*exits) or counterparts(first, second) or _by_number(search, output)
    if pair is None and all(exits):
        pair = exits[0][-1], exits[1][-1]
    if pair:
        search.follow(pair)
    return pair is not None


def _follow_extra_output(search: Search, makers: list[At]) -> bool:
    for pair in _paired_processes(*search.launches):
        for ours, other in (pair, pair[::-1]):
            for at in makers:
                if at.trace is ours and at.twin(other) is None:
                    search.follow_extra(at, other)
                    return True
    return False


def _makers(launch: LaunchTraces, tensor: Tensor | None) -> list[At]:
    if tensor is None or tensor.dtype == STRING or not any(launch.traces):
        return []
    blocks = (block.view(np.uint8).data for block in tensor.values.blocks(0, tensor.size, _BLOCK))
    algorithm = next(trace.header.digest for trace in launch.traces if len(trace))
    return launch.makers_of(digest_of(blocks, algorithm))


def _by_number(search: Search, output: Output) -> StepPair | None:
    """Such as an array made of each step's `loss.item()`."""
    if output.worst is None:
        return None
    words = repr(output.worst[0]), repr(output.worst[1])
    tables = (search.differing_numbers(*pair) for pair in _paired_processes(*search.launches))
    return next((table[words] for table in tables if words in table), None)


def _lead(first: LaunchTraces, second: LaunchTraces, roots: list[Root]) -> Root | None:
    """Python and NumPy hide where values go, so an earlier difference there is only a suspect."""
    root = roots[0] if roots else None
    if root and CAUSES[root.reason] not in ("outside_input", "control_flow"):
        return None
    search = Search(first, second)
    for pair in _all_differing_exits(first, second):
        left = pair[0].site.kind == "exit" or detail_of(pair[0]).number is not None
        earlier = root is None or any(
            at.trace is root.at.trace and at.number < root.at.number for at in pair
        )
        if left and earlier:
            search.follow(pair)
    known = {each.at.site.key for each in roots}
    return next((lead for lead in search.finish() if lead.at.site.key not in known), None)


def _all_differing_exits(first: LaunchTraces, second: LaunchTraces) -> Iterator[StepPair]:
    for pair in _paired_processes(first, second):
        yield from differing_exits(*pair)


def _paired_processes(first: LaunchTraces, second: LaunchTraces) -> Iterator[tuple[Trace, Trace]]:
    """Processes of one rank that begin alike, if there is only one such in each launch.

    Among several, such as a pool's workers, the counterpart cannot be told.
    """

    def alone(launch: LaunchTraces) -> dict[tuple[int, int | None], Trace]:
        roles = defaultdict(list)
        for trace in filter(len, launch.traces):
            first_site = trace.sites[0].key if trace.header.worker else None
            roles[trace.rank or 0, first_site].append(trace)
        return {k: max(v, key=len) for k, v in roles.items() if len(v) == 1 or k[1] is None}

    ours, theirs = alone(first), alone(second)
    return ((trace, theirs[key]) for key, trace in ours.items() if key in theirs)
