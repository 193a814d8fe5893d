"""From a stage's launches to its outcome: they agree, they differ, or they cannot be judged."""

import os
from dataclasses import dataclass
from pathlib import Path

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.comparison.compare import compare_collections
from twinrun.comparison.evidence import unjudged_caveats
from twinrun.contract import Criteria
from twinrun.launching import cautions
from twinrun.launching.controls.receipts import ControlStatus, Receipt, check_controls, sites_of
from twinrun.launching.grouping import ResultGroups
from twinrun.launching.launch import Launch, log_tail
from twinrun.launching.options import LaunchOptions
from twinrun.launching.outputs import OutputCheck, Remedy, check_outputs, judged_outputs
from twinrun.launching.settings import setting_changes
from twinrun.launching.spec import StageSpec
from twinrun.probe.startup import SHUFFLE
from twinrun.report.document import Report, amend, new_report, strict_json
from twinrun.report.stages import Run, Stage


@dataclass(frozen=True)
class StageResult:
    stage: Stage
    """For the report. `repeatable` is the outcome, and `runs[i].result` each launch's group."""
    spec: StageSpec
    launches: list[Launch]
    comparison: Report
    """Of the pair that decided the stage, as written to `stage.comparison`."""
    statuses: list[ControlStatus]
    """What became of the controls, launch after launch."""
    digests: frozenset[str]
    """Of the launches' outputs."""
    has_nans: bool
    """Whether NaNs are the stage's problem."""
    remedy: Remedy
    """For its problem."""

    @property
    def receipts(self) -> list[Receipt]:
        return [receipt for launch in self.launches for receipt in launch.receipts]

    @property
    def warnings(self) -> list[str]:
        return self.comparison.warnings


class StageBuilder:
    """Takes a stage's launches one by one."""

    def __init__(
        self, spec: StageSpec, root: Path, criteria: Criteria, options: LaunchOptions
    ) -> None:
        self.launches: list[Launch] = []
        self._spec = spec
        self._path = root / spec.folder_name / "comparison.json"
        self._criteria = criteria
        self._options = options
        self._runs: list[Run] = []
        self._outputs: list[OutputCheck] = []
        self._statuses: list[ControlStatus] = []
        self._groups = ResultGroups(self._compare, _is_exact(criteria))
        self._problem: str | None = None
        self._inconclusive = False
        self._log_tail: list[str] = []
        self._full: tuple[tuple[Launch, ...], Report] | None = None

    def is_over(self, stop_early: bool) -> bool:
        return self._problem is not None or (stop_early and len(self._groups.members) > 1)

    def add(self, launch: Launch) -> None:
        outputs = check_outputs(launch, self.launches, self._criteria, self._options)
        self.launches.append(launch)
        self._outputs.append(outputs)
        problem = outputs.problem or self._check_controls(launch)
        if problem:
            self._problem = f"{launch.place.name} {problem}"
            self._log_tail = log_tail(launch.place.log)
        elif (obstacle := self._groups.add(launch, outputs.digest)) is not None:
            messages = (row.message for row in obstacle.rows if row.verdict == "error")
            reason = next(filter(None, (*obstacle.errors, *messages)), "nothing was judged")
            self._problem = f"the launches could not be compared: {reason}"
            self._inconclusive = obstacle.verdict == "inconclusive"
        self._runs.append(_as_run(launch, outputs, self._groups.numbers.get(launch.index), problem))

    def result(self) -> StageResult:
        groups = self._groups
        differ = len(groups.members) > 1
        judged = differ or (self._problem is None and len(self.launches) > 1)
        comparison = self._write_comparison()
        receipts = [receipt for launch in self.launches for receipt in launch.receipts]
        shuffled = self._options.shuffle_listings
        stage = Stage(
            name=self._spec.name,
            controls=[control.name for control in self._spec.controls],
            repeatable=not differ if judged else None,
            distinct=len(groups.members),
            runs=list(self._runs),
            identical=groups.identical,
            unconfirmed=list({a.control: a for a in self._statuses if a.state == "unconfirmed"}),
            comparison=str(self._path),
            compared=[launch.place.name for launch in groups.deciding or ()],
            summary=comparison.summary,
            problem=self._problem,
            inconclusive=self._inconclusive,
            log_tail=self._log_tail,
            listings=sites_of(receipts).get(SHUFFLE, []) if shuffled else None,
        )
        return StageResult(
            stage,
            self._spec,
            list(self.launches),
            comparison,
            list(self._statuses),
            frozenset(digest for group in groups.members for digest in group),
            self._outputs[-1].has_nans,
            self._outputs[-1].remedy,
        )

    def _check_controls(self, launch: Launch) -> str | None:
        statuses = check_controls(self._spec.controls, launch.receipts)
        self._statuses += statuses
        for each in statuses:
            if each.state == "not_applied":
                return f"ran without the control {each.control}, which did not apply: {each.reason}"
        return None

    def _compare(self, baseline: Launch, candidate: Launch) -> Report:
        first = self._groups.deciding is None  # Most stages are decided by their first pair.
        return (
            self._full_report(baseline, candidate) if first else self._report(baseline, candidate)
        )

    def _report(self, *pair: Launch, hash_files: bool = False) -> Report:
        baseline, candidate = (
            judged_outputs(launch, self._criteria, self._options) for launch in pair
        )
        try:
            return compare_collections(baseline, candidate, self._criteria, hash_files=hash_files)
        except TwinrunError as error:
            return new_report("compare", self._criteria, errors=[str(error)])

    def _full_report(self, *pair: Launch) -> Report:
        """With the files' hashes and the settings that differ."""
        if self._full is None or self._full[0] != pair:
            report = self._report(*pair, hash_files=True)
            if report.verdict == "fail":
                report.setting_changes = setting_changes(*(each.place.folder for each in pair))
            self._full = pair, report
        return self._full[1]

    def _write_comparison(self) -> Report:
        pair, agreed = self._groups.deciding, bool(self._groups.report)
        if pair and not (self._problem and agreed):
            report = self._full_report(*pair)
        else:
            errors = [self._problem] if self._problem else []
            report = new_report("compare", self._criteria, errors=errors)
        report = self._with_cautions(report)
        write_atomically(self._path, strict_json(report))
        return report

    def _with_cautions(self, report: Report) -> Report:
        """The pair's report, which also speaks for the stage's other launches."""
        elsewhere = cautions.differing_elsewhere(self._outputs, report) if report.rows else []
        found = [
            *cautions.about_controls(self._statuses),
            *cautions.about_launches(self.launches, self._outputs, self._options),
        ]
        if self._groups.deciding and report.verdict == "fail":
            found += cautions.about_hardware(self._groups.deciding)
        caveats = [*unjudged_caveats(elsewhere, self._criteria), *(each.caveat for each in found)]
        warnings = [*(each.warning for each in found), *report.warnings]
        return amend(
            report,
            caveats=[*report.caveats, *filter(None, caveats)],
            warnings=list(dict.fromkeys(filter(None, warnings))),
            skipped=list({item.name: item for item in (*report.skipped, *elsewhere)}.values()),
        )


def _is_exact(criteria: Criteria) -> bool:
    contract = criteria.contract
    lenient = any(r.allow_dtype_change or not r.gate for r in contract.rules)
    return not (lenient or contract.has_limits or criteria.allow_dtype_change)


def _as_run(launch: Launch, outputs: OutputCheck, group: int | None, problem: str | None) -> Run:
    result = launch.result
    return Run(
        output=os.fspath(launch.place.out),
        command=result.command,
        started=result.started or None,
        ended=result.ended or None,
        pid=result.pid,
        returncode=result.returncode,
        name=launch.place.name,
        log=os.fspath(launch.place.log),
        host=result.host,
        device=launch.device,
        manifest_status=outputs.manifest_status,
        result=group,
        problem=problem,
    )
