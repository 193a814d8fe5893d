"""From guesses about single rows to a few `[[map]]` entries that a person would have written."""

import itertools
import re
from collections.abc import Iterator, Sequence

from twinrun.base.errors import UnreadableError
from twinrun.comparison.mapping.apply import fit
from twinrun.comparison.mapping.guesses import AGREES, Guess, guess_all
from twinrun.comparison.pairing import Pair
from twinrun.contract.maps import MapEntry, literal
from twinrun.report.maps import SuggestedMap

_MOST_ROWS = 20_000
_WORD = re.compile(r"[^./:]*[./:]|[^./:]+")
_NUMBER = re.compile("[0-9]+")
_INDEX = re.compile(r"(?<![^./:])[0-9]+(?=[./])|(?<=_)[0-9]+(?=[:/]|$)")
"""The 3 of `layers.3.mlp` or of `step_3:x`, but not that of `conv3` or `ln_3.bias`."""


def suggest_map(pairs: Sequence[Pair], any_file: bool) -> SuggestedMap | None:
    """With `any_file`, each side is one file, whose own name the pairs do not show."""
    if len(pairs) > _MOST_ROWS:
        return None
    try:
        guesses = guess_all(pairs)
    except UnreadableError:
        return None
    agreeing = sum(guess.distance < AGREES for guess in guesses)
    if 2 * agreeing <= len(guesses):
        return None
    entries: list[MapEntry] = []
    for side in ("baseline", "candidate"):
        names = {tensor.name for pair in pairs if (tensor := getattr(pair, side))}
        entries += _entries([guess for guess in guesses if guess.side == side], names, any_file)
    return SuggestedMap(tuple(entries), len(guesses), agreeing)


def _entries(guesses: Sequence[Guess], names: set[str], any_file: bool) -> Iterator[MapEntry]:
    """For each guess in turn, the widest entry that does to every row what its guess says."""
    waiting = {part.name: guess for guess in guesses for part in guess.parts}
    for guess in guesses:
        if guess.parts[0].name not in waiting:
            continue
        for entry in _forms(guess, any_file):
            moved = {name: fitted[0] for name in names if (fitted := fit(entry, name))}
            if guess.parts[0].name in moved and all(
                name in waiting and _agrees(entry, new_name, waiting[name], name)
                for name, new_name in moved.items()
            ):
                yield entry
                names = names - moved.keys() | set(moved.values())
                waiting = {name: each for name, each in waiting.items() if name not in moved}
                break


def _agrees(entry: MapEntry, new_name: str, guess: Guess, name: str) -> bool:
    fitted = fit(entry, name)
    in_place = not guess.fused or (fitted and guess.parts[fitted[1]].name == name)
    asked = (new_name, entry.join, entry.permute, entry.count or 1)
    return bool(in_place) and asked == (
        guess.target.name,
        guess.join,
        guess.permute,
        len(guess.parts),
    )


def _forms(guess: Guess, any_file: bool) -> Iterator[MapEntry]:
    """Entries for one guess, from the widest to the one that names its rows outright."""
    rows = [*(guess.parts if guess.fused else guess.parts[:1]), guess.target]
    names = [literal(row.name) for row in rows]
    if any_file:
        names = [name.replace(literal(rows[0].stem), "{file}", 1) for name in names]
    if len(guess.parts) > 1 and not guess.fused:
        names[0] = _with_rank(guess)
    for *sources, to in (_widest(names), _with_numbers(names), names):
        try:
            yield MapEntry(
                side=guess.side,
                source=tuple(sources) if guess.fused else sources[0],
                to=None if guess.permute and guess.join is None and to == sources[0] else to,
                join=guess.join,
                count=None if guess.join is None else len(guess.parts),
                permute=guess.permute,
            )
        except ValueError:  # Two placeholders met.
            continue


def _with_rank(guess: Guess) -> str:
    first, second = guess.parts[:2]
    numbers = zip(_NUMBER.finditer(first.name), _NUMBER.findall(second.name), strict=True)
    rank = next(number for number, other in numbers if number[0] != other)
    return f"{literal(first.name[: rank.start()])}{{rank}}{literal(first.name[rank.end() :])}"


def _widest(names: Sequence[str]) -> list[str]:
    """The words that all the names begin with, and those that they end with, as placeholders."""
    words = [_WORD.findall(name) for name in names]
    end = _shared([each[::-1] for each in words])
    words = [each[: len(each) - end] for each in words]
    start = words[0][: _shared(words)]
    file = next((at + 1 for at, word in enumerate(start) if word.endswith(":")), 0)
    opening = "{file}:" if file else ""
    if len(start) > file:
        opening += "{layer}" + start[-1][-1]
    return [opening + "".join(each[len(start) :]) + ("{key}" if end else "") for each in words]


def _with_numbers(names: Sequence[str]) -> list[str]:
    """The layer's number, and any others that all the names share in turn, as placeholders."""
    shared = _shared([_INDEX.findall(name) for name in names])
    patterns = list(names)
    for placeholder in ("{n}", "{m}", "{k}")[:shared]:
        patterns = [_INDEX.sub(placeholder, pattern, 1) for pattern in patterns]
    return patterns


def _shared(lists: Sequence[Sequence[str]]) -> int:
    """How many items all the lists begin with."""
    columns = zip(*lists, strict=False)
    return len(list(itertools.takewhile(lambda items: len(set(items)) == 1, columns)))
