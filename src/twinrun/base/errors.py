"""The errors that reach users. Each message names the input, the cause and the next step."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType


class TwinrunError(Exception):
    """Bad usage or bad input. The command line prints the message and exits with 2."""


class UnreadableError(TwinrunError):
    """A file or tensor gives no trustworthy values. In a comparison this is one error row."""


def import_extra(module: str, extra: str, needed_for: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise TwinrunError(
            f"{needed_for} needs the {extra} extra ({error}). "
            f"From twinrun's source folder, run: pip install '.[{extra}]'"
        ) from None


def first_of(names: Sequence[str], most: int = 1) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known word, or all of them when none is near."""
    from difflib import get_close_matches

    words = list(known)
    if nearest := get_close_matches(word, words, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Known: {', '.join(words)}."
