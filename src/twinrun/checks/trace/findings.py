"""What two traced launches show, with everything that limits it."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.checks.trace.alignment import align
from twinrun.checks.trace.blame import Blame, Output, find_blame
from twinrun.checks.trace.explanation import explain
from twinrun.checks.trace.roots import Root
from twinrun.checks.trace.traces import LaunchTraces, Trace
from twinrun.report.trace import Divergence, TraceFindings, TraceOutcome

_MOST_OTHERS = 3
_NOT_DISPATCHED = ("triton.", "higher_order.")
_SAVABLE = ("op", "kernel", "compiled")


@dataclass(frozen=True)
class Analysis:
    findings: TraceFindings
    divergence: Divergence | None = None
    save_request: dict[str, Any] | None = None
    """What makes the tracer save that op's operands, if it has any."""
    replayable: bool = False


@contextmanager
def _without_gc() -> Iterator[None]:
    """Millions of decoded steps hold no cycles, and looking for some takes a fifth of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_gc()
def analyse(
    folders: tuple[Path, Path], outputs: Sequence[Output], applied: Collection[str] = ()
) -> Analysis:
    """`folders` hold each launch's traces. With no `outputs`, the launches agreed."""
    with closing(LaunchTraces(folders[0])) as first, closing(LaunchTraces(folders[1])) as second:
        traces = [*first.traces, *second.traces]
        _require_one_digest(traces)
        align(first, second)
        blame = find_blame(first, second, outputs) if outputs else Blame()
        findings = TraceFindings(
            outcome=_outcome(first, second, outputs, blame),
            followed=blame.followed,
            steps=sum(map(len, first.traces)),
            processes=sum(bool(len(trace)) for trace in first.traces),
            compiled_steps=sum(len(trace.steps_of("compiled")) for trace in first.traces),
            lead=explain(blame.lead, applied) if blame.lead else None,
            others=[explain(root, applied) for root in _others(blame.roots)],
            partial=list(dict.fromkeys(_doubts(traces, blame, outputs))),
            not_traced=list(dict.fromkeys(_gaps(traces))),
        )
        if not blame.roots:
            return Analysis(findings)
        root = blame.roots[0]
        site = root.at.site
        replayable = site.kind != "compiled" and not site.op.startswith(_NOT_DISPATCHED)
        return Analysis(findings, explain(root, applied), _save_request(root), replayable)


def _require_one_digest(traces: list[Trace]) -> None:
    """Otherwise equal values would look different, and the first op would take the blame."""
    if len({trace.header.digest for trace in traces if len(trace)}) > 1:
        raise TwinrunError(
            "some processes hashed with XXH3 and others with CRC-32, so their traces cannot be "
            "compared. Install xxhash wherever the script runs, and use a new --dir"
        )


def _outcome(
    first: LaunchTraces, second: LaunchTraces, outputs: Sequence[Output], blame: Blame
) -> TraceOutcome:
    traces = [*first.traces, *second.traces]
    if not outputs:
        return "vanished"
    if blame.roots:
        return "found"
    incomplete = any(trace.cut or trace.failures for trace in traces)
    if incomplete or blame.followed or not (first.traces and second.traces):
        return "not_traced"
    return "outside_torch" if any(map(len, traces)) else "no_torch"


def _others(roots: list[Root]) -> list[Root]:
    """Causes of their own, at other lines. Shapes and arguments often just follow the first."""
    lines = {roots[0].at.site.line} if roots else set()
    others = []
    for root in roots[1:]:
        if root.reason in ("race", "tuning", "seed", "entry") and root.at.site.line not in lines:
            lines.add(root.at.site.line)
            others.append(root)
    return others[:_MOST_OTHERS]


def _doubts(traces: list[Trace], blame: Blame, outputs: Sequence[Output]) -> Iterator[str]:
    for trace in traces:
        if trace.cut:
            yield (
                f"the trace {trace.path} is cut after {len(trace):,} steps: its process was "
                "killed, or the disk was full"
            )
        for failure in trace.failures:
            yield f"some steps could not be recorded ({failure})"
    if blame.unreached:
        ranks = ", ".join(map(str, blame.unreached))
        yield f"values came through a collective from ranks whose part is not traced: {ranks}"
    if blame.inferred_from and blame.roots:
        site = blame.inferred_from.site
        where = f" at {Path(site.line[0]).name}:{site.line[1]}" if site.line else ""
        yield (
            f"{outputs[0].name} was finished outside torch. It is assumed to come from the "
            f"differing values that left torch by {site.op}{where}"
        )


def _gaps(traces: list[Trace]) -> Iterator[str]:
    for trace in traces:
        yield from trace.gaps
        if trace.used_compile and not trace.steps_of("compiled"):
            yield "compiled regions as single steps: Inductor is not the backend, so ops are shown"


def _save_request(root: Root) -> dict[str, Any] | None:
    site = root.at.site
    if site.kind not in _SAVABLE:
        return None
    return {"key": site.key, "skip": root.at.run, "rank": root.at.trace.rank}
