"""From guesses about single rows to a few `[[map]]` entries that a person would have written."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from twinrun.base.errors import UnreadableError
from twinrun.comparison.mapping.apply import fit
from twinrun.comparison.mapping.guesses import AGREES, Guess, guess_all
from twinrun.comparison.pairing import Pair
from twinrun.contract.maps import MapEntry, literal
from twinrun.report.maps import SuggestedMap

_MOST_ROWS = 20_000
_MOST_WORDS = 4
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
    """For each guess in turn, the entry that serves most rows and does no row wrong.

    The commonest kind of guess comes last, where one entry can take all the rows that are left.
    """
    waiting = {part.name: guess for guess in guesses for part in guess.parts}
    kinds = Counter((guess.join, guess.permute) for guess in guesses)
    for guess in sorted(guesses, key=lambda each: kinds[each.join, each.permute]):
        if guess.parts[0].name in waiting:
            served = {entry: _served(entry, names, waiting) for entry in _forms(guess, any_file)}
            most = max(map(len, served.values()))
            best = [entry for entry, rows in served.items() if len(rows) == most]
            # For one row, its own name is the plainest pattern; for several, the shortest is.
            entry = (
                best[0] if most == len(guess.parts) else min(best, key=lambda e: len(e.patterns[0]))
            )
            if most:
                yield entry
                names = names - served[entry] | {waiting.pop(n).target.name for n in served[entry]}


def _served(entry: MapEntry, names: set[str], waiting: dict[str, Guess]) -> set[str]:
    """The rows that the entry fits; none, if it would do to one what its guess does not say."""
    served = set()
    for name in names:
        if fitted := fit(entry, name):
            if name not in waiting or not _agrees(entry, name, fitted[0], fitted[1], waiting[name]):
                return set()
            served.add(name)
    return served


def _agrees(entry: MapEntry, name: str, new_name: str, place: int, guess: Guess) -> bool:
    if (entry.join, entry.permute, entry.count or 1) != (
        guess.join,
        guess.permute,
        len(guess.parts),
    ):
        return False
    return new_name == guess.target.name and (not guess.fused or guess.parts[place].name == name)


def _forms(guess: Guess, any_file: bool) -> Iterator[MapEntry]:
    """Entries for one guess, from the one that names its rows outright to the widest."""
    rows = [*(guess.parts if guess.fused else guess.parts[:1]), guess.target]
    names = [literal(row.name) for row in rows]
    if any_file:
        names = [name.replace(literal(rows[0].stem), "{file}", 1) for name in names]
    if len(guess.parts) > 1 and not guess.fused:
        names[0] = _with_rank(guess)
    for *sources, to in (names, _with_numbers(names), *_with_wildcards(names)):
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


def _with_wildcards(names: Sequence[str]) -> Iterator[list[str]]:
    """The words that all the names begin or end with as placeholders, but for a few of them."""
    words = [_WORD.findall(name) for name in names]
    in_key = sum(1 for _ in itertools.takewhile(lambda word: ":" not in word, words[0][::-1]))
    ending = words[0][len(words[0]) - min(in_key, _shared([each[::-1] for each in words])) :]
    words = [each[: len(each) - len(ending)] for each in words]
    start = words[0][: _shared(words)]
    opening = "{file}:" if any(word.endswith(":") for word in start) else ""
    if start and not start[-1].endswith(":"):
        opening += "{part}" + start[-1][-1]
    stems = [opening + "".join(each[len(start) :]) for each in words]
    for first in range(max(1, len(ending) - _MOST_WORDS), len(ending)):
        for last in ("{key}", ending[-1]):
            kept = "".join(ending[first:-1])
            yield [f"{stem}{{layer}}{ending[first - 1][-1]}{kept}{last}" for stem in stems]
    yield [stem + ("{key}" if ending else "") for stem in stems]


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
