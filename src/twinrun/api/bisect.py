"""Searching for a cure from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

from twinrun.base.threads import thread_limit
from twinrun.checks.bisect.request import make_plan
from twinrun.checks.bisect.run import bisect_plan
from twinrun.contract import ContractLike, make_criteria
from twinrun.launching.options import CommandLike, LaunchArguments, PathLike, make_launch_options
from twinrun.report.document import Report


def bisect(
    command: CommandLike | None = None,
    *,
    plan: PathLike | None = None,
    launches: int | None = None,
    max_launches: int | None = None,
    controls: str | Iterable[str] = (),
    contract: ContractLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_abs: float | None = None,
    rmse: float | None = None,
    relative_l2: float | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    allow_dtype_change: bool = False,
    judge: str | Iterable[str] = (),
    all_files: bool = False,
    jobs: int | None = None,
    **launching: Unpack[LaunchArguments],
) -> Report:
    """Find the fewest controls that make `command`, or the job in the file `plan`, repeatable.

    The answer is in the report's `status` and `minimal_controls`. The options are those of
    `twinrun bisect`, and `controls` holds the values of its `--control`.
    """
    criteria = make_criteria(
        contract,
        atol=atol,
        rtol=rtol,
        max_abs=max_abs,
        rmse=rmse,
        relative_l2=relative_l2,
        include=include,
        exclude=exclude,
        allow_dtype_change=allow_dtype_change,
        judge=judge,
        all_files=all_files,
    )
    added = [controls] if isinstance(controls, str) else controls
    path = None if plan is None else Path(plan)
    planned = make_plan(command, path, launches, added, criteria, make_launch_options(**launching))
    with thread_limit(jobs):
        return bisect_plan(planned, max_launches)
