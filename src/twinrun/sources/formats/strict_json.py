"""JSON headers, within the limits, and with no repeated key."""

from typing import Any

from twinrun.base.unique_keys import RepeatedKeyError, load_json
from twinrun.sources import limits
from twinrun.sources.entries import damaged


def parse_json(text: bytes) -> Any:
    limits.OBJECTS.check(text.count(b"{") + text.count(b"[") + text.count(b",") // 4)
    try:
        return load_json(text)
    except RecursionError:
        raise limits.NESTING.refusal() from None
    except RepeatedKeyError as error:
        raise damaged(f"it names {error.key} twice") from None
    except ValueError:
        raise damaged("its JSON is damaged or cut short") from None
