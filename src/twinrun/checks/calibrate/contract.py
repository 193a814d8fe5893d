"""A calibration as a short, commented contract."""

import json
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, Context
from glob import escape

from twinrun.checks.calibrate.globs import BAND, group_rows
from twinrun.checks.calibrate.limits import Calibration, RowLimit

HEADER = "# Written by twinrun calibrate"


def contract_text(calibration: Calibration) -> str:
    """TOML, for a calibration in which no row was refused."""
    rows, margin = calibration.rows, f"{calibration.margin:g}"
    exact = sum(not row.limit for row in rows)
    header = [
        f"{HEADER} from {calibration.launches} launches.",
        f"# Margin: {margin}x the largest distance between two of them, unless noted; rounded up.",
        f"# Tensors share a rule only if their limits lie within {BAND:g}x of each other.",
        f"# A tensor that no rule fits must be exactly equal, as {exact} of {len(rows)} were.",
    ]
    keys = ["all_files = true"] if calibration.all_files else []
    return "\n\n".join(["\n".join(header), *keys, *_rules(calibration)]) + "\n"


def _rules(calibration: Calibration) -> Iterator[str]:
    by_name = {row.name: row for row in calibration.rows}
    for glob in calibration.exclude:
        yield f"[[rule]]  # left out of the calibration\nmatch = {_quoted(glob)}\ngate = false"
    for has_nans in (True, False):
        # A limit of 0 keeps a row out of every glob. Rows with NaNs take their rules first.
        limits = {
            name: row.limit * (row.has_nans == has_nans)
            for name, row in by_name.items()
            if has_nans or not row.has_nans
        }
        for glob, names in group_rows(limits):
            yield _rule(glob, [by_name[name] for name in names])
        for row in calibration.rows:
            if has_nans and row.has_nans and not row.limit:
                yield _rule(escape(row.name), [row])


def _rule(glob: str, rows: Sequence[RowLimit]) -> str:
    noise, limit = max(row.noise for row in rows), max(row.limit for row in rows)
    remarks = [f"{len(rows)} tensors"] if len(rows) > 1 else []
    remarks.append(f"noise up to {noise:.2g}" if noise else "no noise seen")
    if any(row.modes for row in rows):
        remarks.append("between separate modes")
    widest = max(rows, key=lambda row: row.limit)
    if widest.widened:
        remarks.append(f"widened to {limit / noise:.2g}x so that reruns pass")
    elif limit and not widest.noise:
        remarks.append("with room for rounding, as the job is noisy")
    lines = [f"[[rule]]  # {', '.join(remarks)}", f"match = {_quoted(glob)}"]
    if limit:
        rounded_up = Context(prec=2, rounding=ROUND_CEILING).create_decimal(repr(limit))
        lines.append(f"relative_l2 = {float(rounded_up)!r}")
    if rows[0].has_nans:
        lines.append("equal_nan = true  # every launch has NaNs, in the same places")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """A JSON string is a TOML string, once DEL is escaped."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
