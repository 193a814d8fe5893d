"""Repeating a command from Python."""

from collections.abc import Iterable
from typing import Unpack

from twinrun.base.threads import thread_limit
from twinrun.checks.repeat.run import repeat_launches
from twinrun.contract import ContractLike, make_criteria
from twinrun.launching.options import CommandLike, LaunchArguments, make_launch_options
from twinrun.report.document import Report


def repeat(
    command: CommandLike,
    *,
    launches: int = 3,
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
    """Launch `command` afresh `launches` times, and judge whether the outputs agree.

    The options are those of `twinrun repeat`: `dir`, `env` (a dict), `collect`, `timeout`,
    `launcher` and so on. A launch that crashes is reported, with the verdict `error`, not raised.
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
    names = [controls] if isinstance(controls, str) else controls
    options = make_launch_options(**launching)
    with thread_limit(jobs):
        return repeat_launches(command, launches, names, criteria, options)
