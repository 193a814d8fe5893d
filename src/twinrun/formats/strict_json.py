"""JSON headers, within the limits, and with no repeated key: the first of two would be lost."""

import json
from typing import Any

from twinrun.formats import limits
from twinrun.formats.entries import damaged


def parse_json(text: bytes) -> Any:
    limits.OBJECTS.check(text.count(b"{") + text.count(b"[") + text.count(b",") // 4)
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise limits.NESTING.refusal() from None
    except ValueError:
        raise damaged("its JSON is damaged or cut short") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise damaged(f"it names {key} twice")
        table[key] = value
    return table
