"""What `repeat`, `bisect` and `trace` say about a stage."""

import os
import shlex
from collections.abc import Iterable, Iterator

from twinrun.render.blocks import Block, Log, Paste
from twinrun.render.wording.phrases import counted, listed
from twinrun.report.stages import NextCommand, Stage

_CONFIDENCE = 0.95


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def launch_count(count: int, kind: str = "") -> str:
    return counted(count, f"{kind}launch", f"{kind}launches")


def outcome(stage: Stage, *, fresh: bool = False) -> str:
    """The stage in a phrase, such as `3 launches agree bit for bit`."""
    launches = launch_count(
        sum(run.result is not None for run in stage.runs), "fresh " if fresh else ""
    )
    if stage.repeatable:
        return f"{launches} agree {'bit for bit' if stage.identical else 'within the contract'}"
    if stage.repeatable is None:
        return stage.problem or f"{launches} cannot show whether the job repeats"
    return f"{launches} gave {stage.distinct} different results"


def log_blocks(stage: Stage) -> list[Block]:
    """The end of the log of the launch that could not be judged, if there is one."""
    run = next((run for run in stage.runs if run.problem), None)
    if run is None:
        return []
    if not stage.log_tail:
        return [f"its log is empty: {run.log}"]
    return [Log(stage.log_tail, f"the end of {run.log}")]


def proof_lines(stage: Stage) -> Iterator[str]:
    """What the agreement of a repeatable stage does and does not show."""
    count = len(stage.runs)
    hosts = sorted({run.host for run in stage.runs if run.host})
    yield (
        f"This shows, at {_CONFIDENCE:.0%} confidence, that under {_highest_rate(count)} of "
        "launches give another result."
        if _luck(0.5, count) <= 1 - _CONFIDENCE
        else f"A job with two equally likely results would also pass, {_luck(0.5, count):.0%} "
        "of the time. Raise -n for more proof."
    )
    where = f"other hardware than that of {listed(hosts, 3)}" if hosts else "other hardware"
    yield f"It says nothing of rarer differences, other inputs, or {where}."
    if stage.listings is None:
        yield "--shuffle-listings also tries files in the order of another file system."


def next_blocks(command: NextCommand | None) -> list[Block]:
    return [Paste([shell_line(command.words)], command.purpose)] if command else []


def shell_line(words: Iterable[str]) -> str:
    """A command on one printable line that Bash reads back, even with a newline in a word."""
    return " ".join(shlex.quote(word) if word.isprintable() else _escaped(word) for word in words)


def _escaped(word: str) -> str:
    plain = os.fsencode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + plain.replace("'", "\\'") + "'"


def _luck(rate: float, count: int) -> float:
    """The chance that `count` launches agree, when each gives a second result at this rate."""
    return rate**count + (1 - rate) ** count


def _highest_rate(count: int) -> str:
    """The rate of a second result above which such agreement would be too lucky; rounded up."""
    per_mille = next(n for n in range(1, 501) if _luck(n / 1000, count) <= 1 - _CONFIDENCE)
    return f"{per_mille / 10:g}%" if per_mille < 20 else f"{-(-per_mille // 10)}%"
