"""What the `twinrun` fixture gives a test."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest

from twinrun.api.compare import pass_on_warnings
from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.checks.compare.run import compare_sources
from twinrun.checks.snapshot import SUFFIX
from twinrun.checks.snapshot.document import snapshot_text
from twinrun.checks.snapshot.run import compare_with_stored, take_snapshot
from twinrun.comparison.compare import as_rows, compare_collections
from twinrun.comparison.evidence import with_text_rows
from twinrun.contract import ContractLike, Criteria, Renames, make_criteria
from twinrun.pytest_plugin import WROTE
from twinrun.pytest_plugin.full_baseline import (
    FULL_SUFFIX,
    fits_in_full_baseline,
    full_baseline_bytes,
    read_full_baseline,
)
from twinrun.render.text import assertion_text
from twinrun.report.document import Report, amend
from twinrun.sources import collect

FOLDER = "twinrun_baselines"
_LONGEST_NAME = 150


class Checker:
    """Checks the values of one test."""

    def __init__(self, test: pytest.Item, *, update: bool) -> None:
        self._test = test
        self._update = update
        self._used: set[Path] = set()

    def check(
        self,
        candidate: object,
        *,
        name: str | None = None,
        full: bool = False,
        baseline: str | os.PathLike[str] | None = None,
        contract: ContractLike | None = None,
        include: str | Iterable[str] = (),
        exclude: str | Iterable[str] = (),
        allow_dtype_change: bool = False,
        atol: float | None = None,
        rtol: float | None = None,
        max_abs: float | None = None,
        rmse: float | None = None,
        relative_l2: float | None = None,
        reference: object = None,
        judge: str | Iterable[str] = (),
        all_files: bool = False,
        rename: Renames = (),
    ) -> Report:
        """Fail the test unless `candidate`, a path, array, tensor or nest, matches its baseline.

        The baseline is a snapshot beside the test's file, or with `full` every value. `name`
        tells several checks of one test apart. `baseline` gives a snapshot or a run kept elsewhere,
        relative to the test's file. The other options are those of `twinrun.compare`.
        """
        __tracebackhide__ = True
        limits = dict(atol=atol, rtol=rtol, max_abs=max_abs, rmse=rmse, relative_l2=relative_l2)  # noqa: C408
        criteria = make_criteria(
            contract,
            include=include,
            exclude=exclude,
            allow_dtype_change=allow_dtype_change,
            judge=judge,
            all_files=all_files,
            rename=rename,
            **limits,
        )
        if baseline is not None and (full or name is not None):
            raise TwinrunError("baseline= says where the baseline is. Leave out name= and full=.")
        # A judge and a reference need the values, which a snapshot does not hold.
        full |= baseline is None and (bool(criteria.contract.judges) or reference is not None)
        if full and criteria.contract.all_files:
            raise TwinrunError(
                "a full baseline holds only numbers, and all_files asks for more. "
                "Keep the run's folder, and give it as baseline=."
            )
        if baseline is None:
            path = self._own_path(name, full)
        else:
            path = self._test.path.parent / Path(baseline).expanduser()
        # A run that the user keeps elsewhere is their data, and is never rewritten.
        ours = baseline is None or path.name.endswith(SUFFIX)
        if self._update and ours:
            self._store(candidate, path, criteria, full)
        if not path.exists():
            cure = (
                "Write it with pytest --twinrun-update, and commit it" if ours else "Check the path"
            )
            raise AssertionError(f"there is no baseline at {path}. {cure}.")

        if full:
            run = with_text_rows(collect(candidate), criteria)
            report = compare_with_stored(
                read_full_baseline(path, as_rows(run, criteria, "candidate")),
                run,
                criteria,
                can_hold=fits_in_full_baseline,
                reference=None if reference is None else collect(reference),
            )
        else:
            report = compare_sources(path, candidate, criteria, reference=reference)
        pass_on_warnings(report)
        if not report.passed:
            raise AssertionError(f"{assertion_text(report)}\n{_advice(report, path, ours)}")
        return report

    def _own_path(self, name: str | None, full: bool) -> Path:
        classes = [node.name for node in self._test.listchain() if isinstance(node, pytest.Class)]
        # Quoting keeps distinct names distinct, and leaves `@` free to set `name` off.
        parts = [".".join([*classes, self._test.name]), *([] if name is None else [name])]
        stem = "@".join(quote(part, safe="[]=,+", errors="backslashreplace") for part in parts)
        if len(stem) > _LONGEST_NAME:
            stem = f"{stem[:_LONGEST_NAME]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
        source = self._test.path
        path = source.parent / FOLDER / source.stem / (stem + (FULL_SUFFIX if full else SUFFIX))
        if path in self._used:
            raise TwinrunError(f"two checks would share {path.name}. Give each its own name=.")
        self._used.add(path)
        return path

    def _store(self, candidate: object, path: Path, criteria: Criteria, full: bool) -> None:
        __tracebackhide__ = True
        run = as_rows(collect(candidate), criteria, "candidate")
        # Values that fail against themselves, as NaNs do, must not replace a good baseline.
        unmapped = replace(criteria, contract=amend(criteria.contract, maps=()))
        report = compare_collections(run, run, unmapped)
        if not report.passed:
            raise AssertionError(f"{assertion_text(report)}\n  Not stored as the baseline {path}.")
        if full:
            content = full_baseline_bytes(run)
        else:
            content = snapshot_text(
                take_snapshot(run, all_files=criteria.contract.all_files)
            ).encode()
        if not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content)
            self._test.user_properties.append(
                (WROTE, os.path.relpath(path, self._test.config.rootpath))
            )


def _advice(report: Report, path: Path, ours: bool) -> str:
    lines = [f"  baseline: {path}"]
    if report.verdict == "inconclusive" and path.name.endswith(SUFFIX):
        lines.append("  full=True stores every value, and can judge any limit.")
    elif ours:
        lines.append("  If the change is meant, run pytest --twinrun-update.")
    return "\n".join(lines)
