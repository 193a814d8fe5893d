"""Finding the rows that together hold a detector's answer for the same images."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from twinrun.comparison.pairing import Pair

_SEPARATORS = "/:._-"
# Where an output's name may lie in a row's name, from the strictest reading to the loosest:
# the whole key (a:boxes), a part of a path or key (a/boxes, a:0.boxes), a word (boxes_7).
_PLACES = (r"(.*:|){}()", r"(.*[/:.]|){}([/:.].*|)", r"(.*[/:._-]|){}([/:._-].*|)")


@dataclass
class Group:
    name: str
    """What the rows' names share, once the output's name is taken out. It may be empty."""
    pairs: dict[str, Pair] = field(default_factory=dict)
    """By output name."""


def group_outputs(pairs: Iterable[Pair], outputs: Sequence[str]) -> list[Group]:
    """Groups under the strictest reading that completes one. Others may lack outputs."""
    longest_first = sorted(outputs, key=len, reverse=True)
    relevant = [pair for pair in pairs if any(output in pair.name for output in outputs)]
    for place in _PLACES:
        patterns = {name: re.compile(place.format(re.escape(name)), re.S) for name in longest_first}
        groups: dict[tuple[str, ...], Group] = {}
        for pair in relevant:
            for output, pattern in patterns.items():
                if around := pattern.fullmatch(pair.name):
                    group = groups.setdefault(around.groups(), Group(_join(*around.groups())))
                    group.pairs[output] = pair
                    break
        if any(len(group.pairs) == len(patterns) for group in groups.values()):
            return list(groups.values())
    return []


def _join(before: str, after: str) -> str:
    return (before[:-1] + after).strip(_SEPARATORS)
