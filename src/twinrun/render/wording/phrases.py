"""Numbers, counts and lists as people read them."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that a name or a log cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def figure(value: float | None, digits: int = 3) -> str:
    """A measured figure. None is how an infinite one comes back from JSON."""
    if value is None:
        return "inf"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"


def figure_beside(value: float | None, limit: float) -> str:
    """A figure with as many digits as it takes to tell it from its limit."""
    digits = 3
    while (
        isinstance(value, float) and digits < 17 and figure(value, digits) == figure(limit, digits)
    ):
        digits += 1
    return figure(value, digits)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 4) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
