"""From a stage's launches to its outcome: they agree, they differ, or they cannot be judged."""

import os
from dataclasses import dataclass
from pathlib import Path

from twinrun.base.atomic import write_atomically
from twinrun.base.errors import TwinrunError
from twinrun.comparison.compare import compare_collections
from twinrun.contract import Criteria
from twinrun.launching.controls import Application, judge_controls
from twinrun.launching.launch import Launch, log_tail
from twinrun.launching.options import LaunchOptions
from twinrun.launching.outputs import Evidence, collect_outputs, examine
from twinrun.launching.results import Likeness, Pair, Results
from twinrun.launching.settings import setting_changes
from twinrun.launching.spec import StageSpec
from twinrun.report.document import Report, amend, new_report, strict_json
from twinrun.report.stages import Run, Stage


@dataclass(frozen=True)
class StageResult:
    stage: Stage
    """For the report. `repeatable` is the outcome, and `runs[i].result` each launch's group."""
    launches: list[Launch]
    comparison: Report
    """Of the pair that decided the stage, as written to `stage.comparison`."""
    applications: list[Application]
    """What became of the controls, launch after launch."""
    warnings: list[str]


def compare_launches(
    baseline: Launch,
    candidate: Launch,
    criteria: Criteria,
    options: LaunchOptions,
    *,
    hash_files: bool = False,
) -> Report:
    sides = collect_outputs(baseline, options), collect_outputs(candidate, options)
    return compare_collections(*sides, criteria, hash_files=hash_files)


class StageJudge:
    """Takes a stage's launches one by one."""

    def __init__(
        self,
        spec: StageSpec,
        root: Path,
        criteria: Criteria,
        options: LaunchOptions,
    ) -> None:
        self.launches: list[Launch] = []
        self._spec = spec
        self._path = root / spec.folder_name / "comparison.json"
        self._criteria = criteria
        self._options = options
        self._runs: list[Run] = []
        self._applications: list[Application] = []
        self._results = Results(self._likeness, _is_exact(criteria))
        self._problem: str | None = None
        self._inconclusive = False
        self._log_tail: list[str] = []
        self._decisive: tuple[Pair, Report] | None = None
        self._written: Report | None = None

    def is_over(self, stop_early: bool) -> bool:
        return self._problem is not None or (stop_early and len(self._results.groups) > 1)

    def add(self, launch: Launch) -> None:
        evidence = examine(launch, self.launches, self._criteria, self._options)
        self.launches.append(launch)
        problem = evidence.problem or self._check_controls(launch)
        if problem:
            self._problem = f"{launch.place.name} {problem}"
            self._log_tail = log_tail(launch.place.log)
        elif obstacle := self._results.add(launch, evidence):
            self._problem = f"the launches could not be compared: {obstacle.reason}"
            self._inconclusive = obstacle.verdict == "inconclusive"
        self._runs.append(
            _as_run(launch, evidence, self._results.numbers.get(launch.index), problem)
        )

    def result(self) -> StageResult:
        results = self._results
        differ = len(results.groups) > 1
        judged = differ or (self._problem is None and len(self.launches) > 1)
        comparison = self._write_comparison()
        stage = Stage(
            name=self._spec.name,
            controls=[control.name for control in self._spec.controls],
            repeatable=not differ if judged else None,
            distinct=len(results.groups),
            runs=list(self._runs),
            identical=results.identical,
            unconfirmed=list(
                {a.control: a for a in self._applications if a.state == "unconfirmed"}
            ),
            comparison=str(self._path),
            compared=[launch.place.name for launch in results.deciding or ()],
            summary=comparison.summary,
            problem=self._problem,
            inconclusive=self._inconclusive,
            log_tail=self._log_tail,
        )
        launches, applications = list(self.launches), list(self._applications)
        return StageResult(stage, launches, comparison, applications, self._warnings(comparison))

    def _check_controls(self, launch: Launch) -> str | None:
        applications = judge_controls(self._spec.controls, launch.receipts)
        self._applications += applications
        for each in applications:
            if each.state == "not_applied":
                return f"ran without the control {each.control}, which did not apply: {each.reason}"
        return None

    def _likeness(self, baseline: Launch, candidate: Launch) -> Likeness:
        if self._decisive is None:  # Most stages are decided by their first pair.
            report = self._report_on((baseline, candidate))
        else:
            report = self._compare((baseline, candidate), hash_files=False)
        distance = max((row.relative_l2 or 0.0 for row in report.rows), default=0.0)
        reasons = [*report.errors, *(row.message for row in report.rows if row.verdict == "error")]
        return Likeness(report.verdict, distance, next(filter(None, reasons), "nothing was judged"))

    def _compare(self, pair: Pair, *, hash_files: bool) -> Report:
        try:
            return compare_launches(*pair, self._criteria, self._options, hash_files=hash_files)
        except TwinrunError as error:
            return new_report("compare", self._criteria, errors=[str(error)])

    def _report_on(self, pair: Pair) -> Report:
        if self._decisive is None or self._decisive[0] != pair:
            report = self._compare(pair, hash_files=True)
            if report.verdict == "fail":
                changes = setting_changes(*(launch.place.folder for launch in pair))
                report = amend(report, setting_changes=changes)
            self._decisive = pair, report
        return self._decisive[1]

    def _write_comparison(self) -> Report:
        pair = self._results.deciding
        if pair and not (self._problem and self._results.likeness.verdict == "pass"):
            report = self._report_on(pair)
        else:
            errors = [self._problem] if self._problem else []
            report = new_report("compare", self._criteria, errors=errors)
        if report is not self._written:
            write_atomically(self._path, strict_json(report))
            self._written = report
        return report

    def _warnings(self, comparison: Report) -> list[str]:
        warnings = [
            f"the control {each.control} is unconfirmed: {each.reason}"
            if each.state == "unconfirmed"
            else f"the control {each.control} had nothing to act on: {each.reason}"
            for each in self._applications
            if each.state in ("unconfirmed", "idle")
        ]
        warnings += comparison.warnings
        if self._results.deciding and self._results.likeness.verdict == "fail":
            warnings += _unlike_hardware(self._results.deciding)
        return list(dict.fromkeys(warnings))


def _is_exact(criteria: Criteria) -> bool:
    contract = criteria.contract
    lenient = any(r.limits or r.allow_dtype_change or not r.gate for r in contract.rules)
    return not (lenient or contract.detections or criteria.allow_dtype_change)


def _unlike_hardware(pair: Pair) -> list[str]:
    first, second = pair
    if first.device == second.device and first.account.cpu == second.account.cpu:
        return []
    kinds = [each.device if first.device != second.device else each.account.cpu for each in pair]
    where = [f"{kind} on {each.account.host}" for kind, each in zip(kinds, pair, strict=True)]
    return [
        f"launches that disagree ran on different hardware ({' and '.join(where)}), which is "
        f"another question than repeatability. Pin them with --host {first.account.host}, "
        "in a new --dir"
    ]


def _as_run(launch: Launch, evidence: Evidence, result: int | None, problem: str | None) -> Run:
    account = launch.account
    return Run(
        output=os.fspath(launch.place.out),
        command=account.command,
        started=account.started or None,
        ended=account.ended or None,
        pid=account.pid,
        returncode=account.returncode,
        name=launch.place.name,
        log=os.fspath(launch.place.log),
        host=account.host,
        device=launch.device,
        manifest_status=evidence.manifest_status,
        result=result,
        problem=problem,
    )
