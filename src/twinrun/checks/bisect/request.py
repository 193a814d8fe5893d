"""What `bisect` was asked, and the launches that are known from that alone."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from twinrun.base.errors import TwinrunError
from twinrun.checks.bisect.history import BARE
from twinrun.checks.bisect.plans import Plan, load_plan
from twinrun.checks.bisect.trials import stage_spec
from twinrun.contract import Criteria
from twinrun.launching.controls import Control, find_controls
from twinrun.launching.controls.injection import control_variables
from twinrun.launching.options import (
    DEFAULT_LAUNCHES,
    CommandLike,
    LaunchOptions,
    as_command,
    require_two_launches,
    split_words,
)
from twinrun.launching.spec import planned_commands


def make_plan(
    command: CommandLike | None,
    path: Path | None,
    launches: int | None,
    controls: Iterable[str],
    criteria: Criteria,
    options: LaunchOptions,
) -> Plan:
    """One plan from a file or a command, and the options given beside it."""
    if path is not None and command:
        raise TwinrunError("a plan and a command were both given. The plan holds its command.")
    if path is None and not command:
        raise TwinrunError("there is nothing to launch. Give a command after --, or a --plan.")
    if launches is not None:
        require_two_launches(launches)
    if path is None:
        plan = Plan(as_command(command or ()), criteria, options)
    else:
        plan = load_plan(path, criteria, options)
    added = [_control_from(text, plan.own) for text in controls]
    if added and plan.stages:
        raise TwinrunError(f"{path} lists its stages, so --control has no search to join. Drop it.")
    own = {control.name: control for control in (*plan.own, *added)}
    return dataclasses.replace(
        plan,
        launches=launches or plan.launches,
        own=tuple(own.values()),
        added=tuple(control.name for control in added),
    )


def _control_from(text: str, own: Iterable[Control]) -> Control:
    """A name, `KEY=VALUE`, or arguments that start with a dash."""
    if text.startswith("-"):
        return Control(text, args=split_words(text, "control"))
    key, equals, value = text.partition("=")
    if key and equals:
        return Control(text, env={key: value})
    return find_controls([text], own)[0]


def known_launches(plan: Plan) -> dict[str, list[list[str]]]:
    """The commands that do not depend on any result, under a heading for each stage."""
    stages = {}
    for trial in plan.stages or [BARE]:
        spec = stage_spec(plan, trial)
        variables = {**plan.options.env, **control_variables(spec.controls, os.environ)}
        prefix = ["env", *map("=".join, variables.items())] if variables else []
        commands = planned_commands(spec, plan.launches or DEFAULT_LAUNCHES, plan.options)
        heading = f"{spec.name}: {', '.join(trial.controls) or 'no controls'}"
        stages[heading] = [prefix + command for command in commands]
    return stages
