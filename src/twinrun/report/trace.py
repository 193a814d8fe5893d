"""Where two launches part."""

from typing import Literal

from msgspec import Struct

from twinrun.report.verdict import Verdict

Cause = Literal["race", "random", "outside_input", "uninitialised", "control_flow"]


class Divergence(Struct, kw_only=True):
    op: str
    file: str | None
    line: int | None
    module: str | None
    rank: int | None
    cause: Cause


class TraceFindings(Struct, kw_only=True):
    @property
    def verdict(self) -> Verdict:
        return "inconclusive"
