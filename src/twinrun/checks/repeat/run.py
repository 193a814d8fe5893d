"""Does the same command give the same numbers every time?"""

from collections.abc import Iterable

from twinrun.contract import Criteria
from twinrun.launching.controls import find_controls
from twinrun.launching.options import CommandLike, LaunchOptions, as_command, require_two_launches
from twinrun.launching.session import open_session
from twinrun.launching.spec import StageSpec
from twinrun.report.document import Report, amend


def repeat_launches(
    command: CommandLike,
    launches: int,
    controls: Iterable[str],
    criteria: Criteria,
    options: LaunchOptions,
) -> Report:
    """The rows are those of the pair that decided: the first to differ, or the furthest apart."""
    require_two_launches(launches)
    spec = StageSpec("repeat", as_command(command), find_controls(controls))
    with open_session("repeat", spec.command, criteria, options) as session:
        result = session.run_stage(spec, launches)
    return amend(
        result.comparison,
        command="repeat",
        stages=[result.stage],
        warnings=[*session.warnings, *result.warnings],
        errors=[],
    )
