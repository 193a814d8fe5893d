"""Tracing a command from Python."""

from collections.abc import Iterable
from typing import Unpack

from twinrun.base.threads import thread_limit
from twinrun.checks.trace.run import trace_launches
from twinrun.contract import ContractLike, make_criteria
from twinrun.launching.options import CommandLike, LaunchArguments, make_launch_options
from twinrun.report.document import Report


def trace(
    command: CommandLike,
    *,
    launches: int = 3,
    controls: str | Iterable[str] = (),
    save_op: bool = False,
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
    """Launch a PyTorch `command`, and if its outputs vary, find the op and line responsible.

    The answer is in `report.first_divergence`, which is None when no op is to blame;
    `report.trace.outcome` then says why. The options are those of `twinrun trace`.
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
        return trace_launches(command, launches, names, criteria, options, save_op=save_op)
