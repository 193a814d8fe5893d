"""Locating a faulty layer from Python."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

from twinrun.base.errors import TwinrunError
from twinrun.base.threads import thread_limit
from twinrun.checks.locate.run import locate_engines
from twinrun.checks.locate.store import parse_size
from twinrun.contract import ContractLike, Renames, make_criteria
from twinrun.launching.options import CommandLike, LaunchArguments, make_launch_options
from twinrun.report.document import Report
from twinrun.runners import EngineSpec
from twinrun.runners.setup import Preprocess, make_setup


def locate(
    candidate: EngineSpec | CommandLike,
    *,
    baseline: EngineSpec | CommandLike,
    inputs: str | os.PathLike[str] | None = None,
    reference: EngineSpec | None = None,
    save: str | os.PathLike[str] | None = None,
    max_memory: int | str | None = None,
    sensitivity: bool = False,
    frames: Iterable[int] | None = None,
    start: float | None = None,
    fps: float | None = None,
    preprocess: Preprocess | Mapping[str, Any] | None = None,
    provider_options: Mapping[str, str] | None = None,
    cast_inputs: bool = False,
    batch_axis: Mapping[str, int] | None = None,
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
    rename: Renames = (),
    jobs: int | None = None,
    **launching: Unpack[LaunchArguments],
) -> Report:
    """Name the first layer of `candidate` whose error rounding does not explain.

    The builds are two engines with `inputs`, where an engine may be a torch module, or two
    commands, each a list. The answer is in `report.first_divergence`, which is None when no layer
    is to blame; `report.locate.outcome` then says why. The options are those of `twinrun locate`.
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
        rename=rename,
    )
    folder, budget = None if save is None else Path(save).expanduser(), parse_size(max_memory)
    options = make_launch_options(**launching)
    for_engines: dict[str, Any] = {
        "inputs": inputs,
        "reference": reference,
        "frames": frames,
        "start": start,
        "fps": fps,
        "preprocess": preprocess,
        "provider_options": provider_options,
        "batch_axis": batch_axis,
        "cast_inputs": cast_inputs or None,
    }
    given = {name: value for name, value in for_engines.items() if value is not None}
    with thread_limit(jobs):
        if isinstance(candidate, list | tuple) and isinstance(baseline, list | tuple):
            from twinrun.checks.locate.scripts import locate_scripts

            _refuse([*given, *(["sensitivity"] if sensitivity else [])], "engines")
            names = [controls] if isinstance(controls, str) else list(controls)
            return locate_scripts(
                candidate, baseline, criteria, options, controls=names, save=folder
            )
        if inputs is None or any(isinstance(side, list | tuple) for side in (candidate, baseline)):
            raise TwinrunError("give two engines with inputs=, or two commands, each as a list.")
        _refuse([*launching, *(["controls"] if controls else [])], "commands")
        setup = make_setup(candidate=candidate, baseline=baseline, **given)
        return locate_engines(
            setup, criteria, save=folder, max_memory=budget, sensitivity=sensitivity
        )


def _refuse(names: Iterable[str], meant_for: str) -> None:
    for name in names:
        raise TwinrunError(f"{name}= is only for two {meant_for}. Leave it out.")
