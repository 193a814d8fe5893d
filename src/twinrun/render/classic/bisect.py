"""A search in the layout of the classic controller's record."""

import json
from typing import Any

from twinrun.report.document import Report
from twinrun.report.stages import Run, Stage


def layout(report: Report) -> dict[str, Any]:
    findings = report.bisect
    return {
        "status": report.status,
        "controller_pid": findings and findings.controller_pid,
        "started": findings and findings.started,
        "scope": report.scope,
        "stages": [_stage(stage) for stage in report.stages],
        "ended": findings and findings.ended,
    }


def _stage(stage: Stage) -> dict[str, Any]:
    summary = {
        "all_saved_chunks_passed": bool(stage.repeatable),
        "compared": stage.summary.compared,
        "failed": stage.summary.failed,
    }
    return {
        "name": stage.name,
        "runs": [_run(run) for run in stage.runs],
        "comparison": stage.comparison,
        "comparison_stdout": json.dumps(summary),
        "repeatable": bool(stage.repeatable),
    }


def _run(run: Run) -> dict[str, Any]:
    return {
        "output": run.output,
        "command": run.command,
        "started": run.started,
        "gpu_run_pid": run.pid,
        "returncode": run.returncode,
        "ended": run.ended,
        "manifest_status": run.manifest_status,
    }
