"""Does the same command give the same numbers every time?"""

from collections.abc import Iterable

from twinrun.contract import Criteria
from twinrun.controls import find_controls
from twinrun.errors import TwinrunError
from twinrun.launching.options import CommandLike, LaunchOptions, as_command
from twinrun.launching.session import open_session
from twinrun.launching.spec import StageSpec
from twinrun.report.document import Report, amend


def repeat_stage(command: CommandLike, launches: int, controls: Iterable[str]) -> StageSpec:
    if launches < 2:
        raise TwinrunError(f"-n is {launches}, and it takes two launches to agree. Give 2 or more.")
    return StageSpec("repeat", as_command(command), find_controls(controls))


def repeat_launches(
    spec: StageSpec,
    launches: int,
    criteria: Criteria,
    options: LaunchOptions,
    jobs: int | None = None,
) -> Report:
    """The rows are those of the pair that decided: the first to differ, or the furthest apart."""
    with open_session("repeat", spec.command, criteria, options, jobs=jobs) as session:
        result = session.run_stage(spec, launches)
    warnings = list(dict.fromkeys(result.warnings + result.comparison.warnings))
    return amend(
        result.comparison, command="repeat", stages=[result.stage], warnings=warnings, errors=[]
    )
