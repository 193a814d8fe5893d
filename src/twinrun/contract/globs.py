"""Globs over row names: one at a time, or the thousands of a calibrated contract at once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

_WILDCARDS = re.compile(r"[*?]|\[!?+]?+[^]]*]")


def matches(name: str, glob: str) -> bool:
    """Shell-style matching in which `*` crosses every separator. A name always fits itself."""
    return name == glob or fnmatchcase(name, glob)


def may_match_inside(stem: str, glob: str) -> bool:
    """Whether some key of the file `stem` could make a name that fits."""
    return any(fnmatchcase(f"{stem}:", glob[:end]) for end in range(1, len(glob) + 1))


class GlobIndex:
    """Tries a name only against the globs whose longest plain part it holds."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._globs = globs
        self._by_text: dict[str, list[int]] = defaultdict(list)
        self._by_part: dict[str, list[int]] = defaultdict(list)
        for place, glob in enumerate(globs):
            self._by_text[glob].append(place)
            if len(parts := _WILDCARDS.split(glob)) > 1:
                self._by_part[max(parts, key=len)].append(place)
        self._lengths = {len(part) for part in self._by_part}
        self._found: dict[str, list[int]] = {}

    def fitting(self, name: str) -> list[int]:
        """The places of the globs that fit, in order."""
        if (found := self._found.get(name)) is None:
            parts = {name[at : at + n] for n in self._lengths for at in range(len(name) - n + 1)}
            likely = (
                place for part in parts & self._by_part.keys() for place in self._by_part[part]
            )
            places = {place for place in likely if fnmatchcase(name, self._globs[place])}
            found = self._found[name] = sorted(places.union(self._by_text.get(name, ())))
        return found
