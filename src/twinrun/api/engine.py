"""Checking an engine from Python."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from twinrun.base.threads import thread_limit
from twinrun.checks.engine import EngineRequest, check_engine, make_expected
from twinrun.contract import ContractLike, Renames, make_criteria
from twinrun.report.document import Report
from twinrun.runners import DEFAULT_TIMEOUT, EngineSpec
from twinrun.runners.setup import make_setup
from twinrun.tensors.dtypes import Array


def engine(
    candidate: EngineSpec,
    *,
    inputs: str | os.PathLike[str],
    baseline: EngineSpec | None = None,
    frames: Iterable[int] | None = None,
    start: float | None = None,
    fps: float | None = None,
    batches: Iterable[int] | None = None,
    preprocess: Callable[[Array], Any] | Mapping[str, Any] | str | None = None,
    expect_precision: str | None = None,
    expect_profile: Mapping[str, Sequence[Sequence[int]]] | None = None,
    expect_shape: Mapping[str, Sequence[int | None]] | None = None,
    save: str | os.PathLike[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    contract: ContractLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_abs: float | None = None,
    rmse: float | None = None,
    relative_l2: float | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    allow_dtype_change: bool = False,
    jobs: int | None = None,
    all_files: bool = False,
    judge: str | Iterable[str] = (),
    rename: Renames = (),
    reference: EngineSpec | None = None,
    cast_inputs: bool = False,
    batch_axis: Mapping[str, int] | None = None,
    pad: Mapping[str, float] | None = None,
    pad_side: str | None = None,
    provider_options: Mapping[str, object] | None = None,
    api_key_env: Mapping[str, str] | None = None,
    max_tokens: int | None = None,
) -> Report:
    """Check `candidate`: its signature, a repeat, against `baseline`, and batch against single.

    An engine is named as on the command line, or is a callable. `preprocess` is a function of an
    RGB picture, or a dict of `size`, `mean`, `std`, `channels`, `layout` and `dtype`. The other
    options are those of `twinrun engine`. TwinrunError is raised for bad usage; an error during
    the checks goes into `report.errors`, beside those that finished.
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
        all_files=all_files,
        judge=judge,
        rename=rename,
    )
    setup = make_setup(
        candidate=candidate,
        baseline=baseline,
        inputs=inputs,
        frames=frames,
        start=start,
        fps=fps,
        preprocess=preprocess,
        timeout=timeout,
        reference=reference,
        cast_inputs=cast_inputs,
        batch_axis=batch_axis,
        pad=pad,
        pad_side=pad_side,
        provider_options=provider_options,
        api_key_env=api_key_env,
    )
    request = EngineRequest(
        setup=setup,
        batches=None if batches is None else list(batches),
        expected=make_expected(expect_precision, expect_profile or {}, expect_shape or {}),
        save=None if save is None else Path(save),
        max_tokens=max_tokens,
    )
    with thread_limit(jobs):
        return check_engine(request, criteria)
