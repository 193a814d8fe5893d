"""A comparison in the layout of the classic chunk report."""

from pathlib import PurePath
from typing import Any

from twinrun.contract import Contract
from twinrun.report.document import Report
from twinrun.report.rows import Row

_SECTIONS = {"pixels": "pixels_normalized_minus1_plus1"}
_LIMITS = {"relative_l2": "relative_l2_max"}


def layout(report: Report) -> dict[str, Any]:
    rows = [_row(row) for row in report.rows]
    rows.sort(key=lambda row: row["sample_phase"] == "steady")
    return {
        "contract": _contract(report.contract),
        "baseline": report.baseline,
        "candidate": report.candidate,
        "include_steady": any(row["sample_phase"] == "steady" for row in rows),
        "all_saved_chunks_passed": report.passed,
        "rows": rows,
    }


def _contract(contract: Contract) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for rule in contract.rules:
        name = rule.kind or rule.match
        if rule.rescale and rule.rescale.to == (-1, 1):
            name = _SECTIONS.get(name, name)
        while name in sections or name == "scope":
            name += "_"
        sections[name] = {_LIMITS.get(key, key): limit for key, limit in rule.limits.items()}
    return {**sections, "scope": contract.scope}


def _row(row: Row) -> dict[str, Any]:
    own_name = PurePath(row.baseline_path or row.candidate_path or row.name).name
    return {
        "kind": row.kind,
        "sample_phase": "steady" if own_name.startswith("steady_") else "warmup",
        "chunk": row.step,
        "baseline": row.baseline_path,
        "candidate": row.candidate_path,
        "baseline_shape": row.baseline_shape,
        "candidate_shape": row.candidate_shape,
        "baseline_dtype": _dtype(row.baseline_dtype, row.baseline_format),
        "candidate_dtype": _dtype(row.candidate_dtype, row.candidate_format),
        "baseline_sha256": row.baseline_sha256,
        "candidate_sha256": row.candidate_sha256,
        "exact_equal": row.exact_equal,
        "status": row.status if row.status in ("missing", "error") else "compared",
        "finite": row.finite,
        "max_abs": None if row.max_abs is None else float(row.max_abs),
        "rmse": row.rmse,
        "relative_l2": row.relative_l2,
        "passed": row.passed,
    }


def _dtype(name: str | None, file_format: str | None) -> str | None:
    return f"torch.{name}" if name and file_format == "torch" else name
