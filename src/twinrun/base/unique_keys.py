"""JSON with no repeated key: the standard parser would silently drop the first of the two."""

import json
from typing import Any


class RepeatedKeyError(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key '{key}' is given twice")
        self.key = key


def load_json(text: str | bytes) -> Any:
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise RepeatedKeyError(key)
        table[key] = value
    return table
