"""A suggested map, ready to paste."""

import json
import shlex
from collections.abc import Iterator

import msgspec

from twinrun.contract.maps import MapEntry
from twinrun.render.blocks import Block, Paste
from twinrun.render.wording.phrases import counted
from twinrun.report.maps import SuggestedMap

_MOST_FLAGS = 3


def suggested_map(suggestion: SuggestedMap) -> Iterator[Block]:
    entries, agreeing = suggestion.entries, suggestion.agreeing
    share = "all" if agreeing == suggestion.rows else f"{agreeing:,}"
    result = (
        f"{counted(suggestion.rows, 'tensor')} would pair; a sample of values agrees in {share}"
    )
    if len(entries) <= _MOST_FLAGS and all(map(_only_renames, entries)):
        flags = [shlex.join(["--rename", *each.patterns, each.to or ""]) for each in entries]
        yield Paste([" ".join(flags)], f"Under other names {result}. Add")
    else:
        lines = [line for entry in entries for line in ("", "[[map]]", *_toml(entry))]
        yield Paste(lines[1:], f"With a map {result}. Add to the --contract file", "toml")


def _only_renames(entry: MapEntry) -> bool:
    return entry.side == "candidate" and entry.join is None and entry.permute is None


def _toml(entry: MapEntry) -> Iterator[str]:
    """Strings, whole numbers and lists of them are written alike in JSON and TOML."""
    for key, value in msgspec.to_builtins(entry).items():
        yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
