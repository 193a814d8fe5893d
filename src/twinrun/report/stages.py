"""Launches, and the stages that they form."""

from collections.abc import Sequence

from msgspec import Struct

from twinrun.report.verdict import Verdict


class Run(Struct, kw_only=True):
    output: str
    command: list[str]
    started: float | None = None
    ended: float | None = None
    pid: int | None = None
    returncode: int | None = None


class Stage(Struct, kw_only=True):
    name: str
    controls: list[str]
    repeatable: bool | None
    distinct: int
    runs: list[Run]


def repeat_verdict(stages: Sequence[Stage]) -> Verdict:
    return "inconclusive"
