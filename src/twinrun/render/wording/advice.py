"""What to do about a failed comparison. From the terminal, it ends in a command to paste."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from glob import escape
from os.path import commonprefix
from typing import Any

import msgspec

from twinrun.contract import as_flags, matches
from twinrun.render.blocks import Advice, Block, Paste, TextOnly
from twinrun.render.wording.phrases import counted
from twinrun.render.wording.stages import next_blocks, shell_line
from twinrun.render.wording.tightest import tightest_blocks
from twinrun.report.document import Report
from twinrun.report.maps import SuggestedMap
from twinrun.report.rows import Row

_MOST_EXCLUDES = 6
_PAGE, _CONTRACT = "twinrun-report.html", "twinrun-contract.toml"
_IN_A_CONTRACT = {"--atol", "--rtol", "--max-abs", "--rmse", "--relative-l2", "--judge", "--rename"}


def advice_blocks(report: Report) -> Iterator[Block]:
    failed = [row for row in report.rows if row.verdict == "fail"]
    # Without a tensor that holds something, a pass would rest on bookkeeping alone.
    has_values = any(row.passed and row.elements and not row.is_number for row in report.rows)
    if failed and has_values and all(row.is_number for row in failed):
        globs = _excludes(failed, report.rows)
        flags = as_flags(exclude=globs[:_MOST_EXCLUDES])
        what = "some" if globs[_MOST_EXCLUDES:] else "them"
        yield _again(report, f"Only saved Python numbers differ. To leave {what} out", flags)
        return
    suggested = tomllib.loads(report.suggested_contract or "")
    if not (report.noise or "detections" in suggested):
        yield from tightest_blocks(report, failed)
    if any(b.limit == "dtype" for row in failed if row.judge != "text" for b in row.broken):
        yield _again(report, "To compare values across dtypes", ["--allow-dtype-change"])
    elif report.command == "compare" and not (report.passed or report.suggested_map or suggested):
        yield from _closer_look(report)
    if report.suggested_map:
        yield from _suggested_map(report, report.suggested_map)
    elif suggested:
        yield from _suggested_judge(report, suggested)


def _again(report: Report, purpose: str, flags: Sequence[str]) -> Block:
    """The same comparison with more options; only the options, where it had no command line."""
    if report.command_line:
        return Paste([shell_line([*report.command_line, *flags])], purpose)
    return Advice(f"{purpose}: {shell_line(flags)}")


def _closer_look(report: Report) -> Iterator[Block]:
    if report.next_command:
        yield from next_blocks(report.next_command)
    elif not report.command_line:
        return
    elif all(row.status == "missing" for row in report.rows if not row.passed):
        command = shell_line(["twinrun", "inspect", report.command_line[3]])
        yield Paste([command], "To see what the candidate holds")
    elif "--html" not in report.command_line:
        yield TextOnly([_again(report, "To see every row, on one page", ["--html", _PAGE])])


def _suggested_map(report: Report, found: SuggestedMap) -> Iterator[Block]:
    share = "all" if found.agreeing == found.rows else f"{found.agreeing:,}"
    result = f"{counted(found.rows, 'tensor')} would pair; a sample of values agrees in {share}"
    if all(e.side == "candidate" and e.join is None and e.permute is None for e in found.entries):
        names = [(*entry.patterns, entry.to or "") for entry in found.entries]
        yield _again(report, f"Under other names {result}", as_flags(rename=names))
    else:
        yield from _in_a_contract(report, f"With a map {result}", _toml("map", found.entries))


def _suggested_judge(report: Report, suggested: dict[str, Any]) -> Iterator[Block]:
    lines = (report.suggested_contract or "").splitlines()
    reason = "A judge may suit these outputs better"
    if "detections" in suggested:
        reason = "These look like a detector's outputs, which can be judged as objects"
    elif report.command_line and "--contract" not in report.command_line:
        judges = [f"{rule['match']}={rule['judge']}" for rule in suggested["rule"]]
        yield _again(report, reason, as_flags(judge=judges))
        return
    yield from _in_a_contract(report, reason, lines)


def _in_a_contract(report: Report, reason: str, lines: list[str]) -> Iterator[Block]:
    """Lines for the user's contract, or for a new one that takes over the limit options."""
    words = list(report.command_line)
    if not words or "--contract" in words:
        place = ", above its rules" if lines[0] == "[[rule]]" else ""
        yield Paste(lines, f"{reason}. Add to the contract{place}", "toml")
    else:
        maps, rules = _toml("map", report.contract.maps), _toml("rule", report.contract.rules)
        whole = [line for part in (maps, lines, rules) if part for line in ("", *part)][1:]
        yield Paste(whole, f"{reason}. Save as {_CONTRACT}", "toml")
        for at in reversed([at for at, word in enumerate(words) if word in _IN_A_CONTRACT]):
            del words[at : at + (3 if words[at] == "--rename" else 2)]
        words += ["--contract", _CONTRACT]
    if words:
        yield Paste([shell_line(words)], "Then run")


def _toml(name: str, tables: Sequence[object]) -> list[str]:
    """Strings, numbers and lists of them are written alike in JSON and TOML."""
    lines = []
    for table in msgspec.to_builtins(tables):
        keys = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
        lines += ["", f"[[{name}]]", *keys]
    return lines[1:]


def _excludes(failed: Sequence[Row], rows: Sequence[Row]) -> list[str]:
    """Globs for the failed numbers: a few wide ones where those spare every tensor."""
    tensors = [row.name for row in rows if not row.is_number]
    globs = dict.fromkeys(escape(row.name) for row in failed)
    by_series = dict.fromkeys(_series_glob(row) for row in failed)
    by_key = dict.fromkeys(re.sub(r"^[^:]*:", "*:", escape(row.name)) for row in failed)
    for wider, most in ((by_series, 1), (by_key, _MOST_EXCLUDES)):
        if len(globs) > most and len(wider) <= _MOST_EXCLUDES:
            spares = not any(matches(name, glob) for glob in wider for name in tensors)
            globs = wider if spares else globs
    return list(globs)


def _series_glob(row: Row) -> str:
    """The series' own star is a wildcard, and any other in the name is not."""
    if row.series is None:
        return escape(row.name)
    at = len(commonprefix([row.name, row.series]))  # noqa: RUF071  These are no paths.
    return f"{escape(row.series[:at])}*{escape(row.series[at + 1 :])}"
