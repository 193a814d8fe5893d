"""Does the same command give the same numbers every time?"""

from collections.abc import Iterable

from msgspec.structs import replace

from twinrun.contract import Criteria
from twinrun.launching.arguments import as_arguments, try_again
from twinrun.launching.controls import find_controls
from twinrun.launching.options import (
    DEFAULT_LAUNCHES,
    CommandLike,
    LaunchOptions,
    as_command,
    require_two_launches,
)
from twinrun.launching.session import open_session
from twinrun.launching.spec import StageSpec
from twinrun.report.document import Report, amend
from twinrun.report.stages import NextCommand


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
    arguments = as_arguments(spec.command, criteria, options, result.stage.controls)
    count = ["-n", str(launches)]
    next_command = None
    if result.stage.repeatable is False:
        # A rare difference needs as many launches to show itself again.
        arguments[:0] = count if launches > DEFAULT_LAUNCHES else []
        next_command = NextCommand("to find a cure", ["twinrun", "bisect", *arguments])
    elif result.stage.problem:
        arguments[:0] = count if launches != DEFAULT_LAUNCHES else []
        next_command = try_again(["twinrun", "repeat"], arguments, result, session.root)
    return amend(
        result.comparison,
        command="repeat",
        stages=[replace(result.stage, next_command=next_command)],
        warnings=[*session.warnings, *result.warnings],
        errors=[],
    )
