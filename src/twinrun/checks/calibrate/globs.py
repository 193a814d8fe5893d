"""Few globs that cover rows of like noise, and never a row that needs a tighter limit."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import filter as fitting
from glob import escape
from typing import NamedTuple

from twinrun.contract.globs import GlobIndex

BAND = 2.0
"""Rows share a limit only if the limits that they need lie within this factor."""

_NUMBER = re.compile(r"[0-9]+")
_LAST_DIGIT = re.compile(r"(.*)([0-9])([^0-9]*)", re.DOTALL)
_PREFIX = re.compile(r".*?(?=[A-Za-z]+[^A-Za-z0-9]*[0-9]+[^0-9]*$)", re.DOTALL)


class GlobGroup(NamedTuple):
    glob: str
    names: list[str]


def group_rows(limits: Mapping[str, float]) -> list[GlobGroup]:
    """Cover the rows whose limit is above 0. The order matters: the first fitting glob wins."""
    left = dict(limits)
    groups = []
    proposals: list[Callable[[Mapping[str, float]], Iterator[GlobGroup]]] = [
        lambda rows: _by_glob(rows, lambda name: "*"),
        lambda rows: _by_glob(rows, lambda name: _any_prefix(name, _any_number)),
        lambda rows: _by_glob(rows, _any_number),
        lambda rows: _by_last_digit(rows, lambda head: _any_prefix(head + "0", escape)[:-1]),
        lambda rows: _by_last_digit(rows, escape),
    ]
    for propose in proposals:
        noisy = {name: limit for name, limit in left.items() if limit}
        proposed = [group for group in propose(noisy) if _is_alike(group, left)]
        for group, fits in zip(proposed, _names_fitting(proposed, left), strict=True):
            if {name for name in fits if name in left} == set(group.names):
                groups.append(_without_needless_star(group))
                for name in group.names:
                    del left[name]
    return groups + [GlobGroup(escape(name), [name]) for name, limit in left.items() if limit]


def _is_alike(group: GlobGroup, limits: Mapping[str, float]) -> bool:
    needed = [limits[name] for name in group.names]
    return len(needed) > 1 and max(needed) <= BAND * min(needed)


def _names_fitting(groups: Sequence[GlobGroup], names: Iterable[str]) -> list[list[str]]:
    index = GlobIndex([group.glob for group in groups])
    found: list[list[str]] = [[] for _ in groups]
    for name in names:
        for place in index.fitting(name):
            found[place].append(name)
    return found


def _without_needless_star(group: GlobGroup) -> GlobGroup:
    narrower = group.glob.removeprefix("*")
    return (
        GlobGroup(narrower, group.names) if fitting(group.names, narrower) == group.names else group
    )


def _any_number(name: str) -> str:
    return _NUMBER.sub("*", escape(name))


def _any_prefix(name: str, rest: Callable[[str], str]) -> str:
    """`steady_latent_03` and `latent_03` both give `*latent_` and what `rest` makes of `03`."""
    prefix = _PREFIX.match(name)
    return "*" + rest(name[prefix.end() :]) if prefix else rest(name)


def _by_glob(rows: Mapping[str, float], glob_for: Callable[[str], str]) -> Iterator[GlobGroup]:
    names: dict[str, list[str]] = defaultdict(list)
    for name in rows:
        names[glob_for(name)].append(name)
    return (GlobGroup(*item) for item in names.items())


def _by_last_digit(
    rows: Mapping[str, float], glob_for: Callable[[str], str]
) -> Iterator[GlobGroup]:
    """Split up to ten steps of a series into bands, such as `latent_0[012]`."""
    decades: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in rows:
        if parts := _LAST_DIGIT.fullmatch(name):
            decades[glob_for(parts[1]), escape(parts[3])][parts[2]].append(name)
    for (head, tail), steps in decades.items():
        largest = {digit: max(rows[name] for name in names) for digit, names in steps.items()}
        while largest:
            least = min(rows[name] for digit in largest for name in steps[digit])
            near = [digit for digit in largest if largest[digit] <= BAND * least]
            digits = sorted(near or [min(largest, key=largest.__getitem__)])
            choice = digits[0] if len(digits) == 1 else f"[{''.join(digits)}]"
            yield GlobGroup(
                head + choice + tail, [name for digit in digits for name in steps[digit]]
            )
            for digit in digits:
                del largest[digit]
