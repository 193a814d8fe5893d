"""The order in which people expect numbered names."""

import re

_around_digits = re.compile(r"([0-9]+)").split


def natural_key(name: str) -> str:
    """Sorts `x_2` before `x_10`. One string, as those compare fastest."""
    parts = _around_digits(name)
    for at in range(1, len(parts), 2):
        parts[at] = parts[at].zfill(24)
    return f"{''.join(parts)}\0{name}"
