"""Globs over row names: one at a time, or the thousands of a calibrated contract at once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

_WILDCARDS = re.compile(r"[*?]|\[!?+]?+[^]]*]")
_ENDING = re.compile(r"\*([^*?[]*)(?:\[([0-9]+)]([^*?[]*))?")
"""As calibrate writes them: `*latent_03`, or `*latent_0[012]`."""


def matches(name: str, glob: str) -> bool:
    """Shell-style matching in which `*` crosses every separator. A name always fits itself."""
    return name == glob or fnmatchcase(name, glob)


def may_match_inside(stem: str, glob: str) -> bool:
    """Whether some key of the file `stem` could make a name that fits."""
    return any(fnmatchcase(f"{stem}:", glob[:end]) for end in range(1, len(glob) + 1))


class GlobIndex:
    """Finds globs by a name's ending, or else tries those whose longest plain part it holds."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._globs = globs
        self._by_text: dict[str, list[int]] = defaultdict(list)
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        self._by_part: dict[str, list[int]] = defaultdict(list)
        for place, glob in enumerate(globs):
            self._by_text[glob].append(place)
            if ending := _ENDING.fullmatch(glob):
                head, digits, tail = ending.groups("")
                for digit in digits or [""]:
                    self._by_ending[head + digit + tail].append(place)
            elif len(parts := _WILDCARDS.split(glob)) > 1:
                self._by_part[max(parts, key=len)].append(place)
        self._ending_lengths = set(map(len, self._by_ending))
        self._part_lengths = set(map(len, self._by_part))
        self._found: dict[str, list[int]] = {}

    def fitting(self, name: str) -> list[int]:
        """The places of the globs that fit, in order."""
        if (found := self._found.get(name)) is None:
            found = self._found[name] = sorted(set(self._search(name)))
        return found

    def _search(self, name: str) -> Iterator[int]:
        yield from self._by_text.get(name, ())
        for length in self._ending_lengths:
            yield from self._by_ending.get(name[max(len(name) - length, 0) :], ())
        for length in self._part_lengths:
            for part in {name[at : at + length] for at in range(len(name) - length + 1)}:
                likely = self._by_part.get(part, ())
                yield from (place for place in likely if fnmatchcase(name, self._globs[place]))
