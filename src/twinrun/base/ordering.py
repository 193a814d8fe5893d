"""The order in which people expect numbered names."""

import re

_DIGITS = re.compile(r"[0-9]+")


def natural_key(name: str) -> tuple[str, str]:
    """Sorts `x_2` before `x_10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), name), name
