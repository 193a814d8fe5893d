"""What `repeat`, `bisect` and `trace` say about a stage."""

from twinrun.render.text.layout import counted
from twinrun.report.stages import Stage


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def outcome(stage: Stage) -> str:
    """The stage in a phrase, such as `3 launches agree bit for bit`."""
    launches = counted(sum(run.result is not None for run in stage.runs), "launch", "launches")
    if stage.repeatable:
        return f"{launches} agree {'bit for bit' if stage.identical else 'within the contract'}"
    if stage.repeatable is None:
        return stage.problem or f"{launches} cannot show whether the job repeats"
    return f"{launches} gave {stage.distinct} different results"


def log_lines(stage: Stage, indent: str = "  ") -> list[str]:
    """The end of the log of the launch that could not be judged, if there is one."""
    run = next((run for run in stage.runs if run.problem), None)
    if run is None:
        return []
    if not stage.log_tail:
        return [f"{indent}its log is empty: {run.log}"]
    return [f"{indent}the end of {run.log}:", *(f"{indent}| {line}" for line in stage.log_tail)]
