"""Comparing and loading tensors from Python."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from twinrun.base.errors import UnreadableError
from twinrun.base.threads import thread_limit
from twinrun.checks.compare.run import compare_sources
from twinrun.comparison.compare import as_rows
from twinrun.comparison.pairing import in_listing_order
from twinrun.contract import ContractLike, Criteria, Renames, make_criteria
from twinrun.render.text import assertion_text
from twinrun.report.document import Report
from twinrun.sources import collect
from twinrun.sources.hints import Hint, parse_hint
from twinrun.tensors.dtypes import Array


def compare(
    baseline: object,
    candidate: object,
    *,
    contract: ContractLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_abs: float | None = None,
    rmse: float | None = None,
    relative_l2: float | None = None,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    allow_dtype_change: bool = False,
    noise: Sequence[object] = (),
    read_as: str | Iterable[str] = (),
    jobs: int | None = None,
    reference: object = None,
    judge: str | Iterable[str] = (),
    all_files: bool = False,
    rename: Renames = (),
) -> Report:
    """Judge `candidate` against `baseline`. With no limits, they must be exactly equal.

    Each side is a path, an array, a torch tensor, or a nest of them. The options are those of
    `twinrun compare`, and `contract` may also be a dict. A difference is reported, not raised;
    TwinrunError is raised for a bad contract, a missing path or nothing to compare.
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
    runs = noise if isinstance(noise, list | tuple) else [noise]
    with thread_limit(jobs):
        return compare_sources(
            baseline, candidate, criteria, noise=runs, reference=reference, hints=_hints(read_as)
        )


def assert_matches(baseline: object, candidate: object, **options: Any) -> None:
    """Like `compare`, but raise AssertionError, listing every failure, unless it passes."""
    __tracebackhide__ = True
    report = compare(baseline, candidate, **options)
    pass_on_warnings(report)
    if not report.passed:
        raise AssertionError(assertion_text(report))


def pass_on_warnings(report: Report) -> None:
    """A test that passes prints no first line, so its caveats become warnings too."""
    told = "\n".join(report.warnings)
    for warning in [*report.warnings, *(each for each in report.caveats if each not in told)]:
        warnings.warn(warning, stacklevel=3)


def load(path: str | os.PathLike[str], *, read_as: str | Iterable[str] = ()) -> dict[str, Array]:
    """Every tensor in a file or folder, by row name. Needs no torch, and runs nothing it reads."""
    collection = as_rows(collect(path, _hints(read_as)), Criteria(), "path")
    if collection.unreadable:
        raise UnreadableError("\n".join(item.message for item in collection.unreadable))
    return {tensor.name: tensor.read() for tensor in in_listing_order(collection.tensors)}


def _hints(read_as: str | Iterable[str]) -> list[Hint]:
    return [parse_hint(text) for text in ([read_as] if isinstance(read_as, str) else read_as)]
