"""`[[map]]`: how one side's rows are renamed, joined and permuted before pairing."""

import re
from functools import cache
from string import Formatter
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

Side = Literal["baseline", "candidate"]
Join = int | Literal["sum", "same"]


class MapEntry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    side: Side = "candidate"
    source: str | tuple[str, ...] = msgspec.field(name="from")
    to: str | None = None
    join: Join | None = None
    count: Annotated[int, Meta(ge=1)] | None = None
    permute: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not self.patterns:
            raise ValueError("from is an empty list; give it the names of the parts")
        if self.to is None and (self.permute is None or self.join is not None):
            raise ValueError("give the rows' new name as to")
        if self.count is not None and self.join is None:
            raise ValueError("count is the number of parts to join, so it needs join")
        if self.permute and sorted(self.permute) != list(range(len(self.permute))):
            raise ValueError("permute must hold each axis once, as [0, 3, 1, 2] does")
        wanted = name_pattern(self.to or "").groupindex.keys()
        for pattern in self.patterns:
            if unknown := wanted - name_pattern(pattern).groupindex.keys():
                raise ValueError(f"'{self.to}' uses {{{min(unknown)}}}, which '{pattern}' lacks")

    @property
    def patterns(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source


@cache
def name_pattern(pattern: str) -> re.Pattern[str]:
    """For `fullmatch`. Each placeholder is a group, and takes as little text as it can."""
    advice = "Write a placeholder as {name}, with text between two of them, and a brace as {{"
    try:
        pieces = list(Formatter().parse(pattern))
    except ValueError:
        raise ValueError(f"'{pattern}' has a lone brace. {advice}") from None
    expression, seen = "", set()
    for text, name, form, conversion in pieces:
        expression += re.escape(text)
        if name is None:
            continue
        if not name.isidentifier() or form or conversion or expression.endswith(".*?)"):
            raise ValueError(f"'{pattern}' has a placeholder that cannot be read. {advice}")
        expression += f"(?P={name})" if name in seen else f"(?P<{name}>.*?)"
        seen.add(name)
    return re.compile(expression, re.DOTALL)


def literal(text: str) -> str:
    """The pattern that fits this text alone."""
    return text.replace("{", "{{").replace("}", "}}")
