"""What a report says, apart from how it looks. `wording` makes blocks, and each format draws them.

Text in a block is plain: each format lays it out and escapes it. A bare string is a sentence.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

from twinrun.report.rows import Status
from twinrun.report.trace import SourceLine
from twinrun.report.verdict import Verdict


class Advice(Struct, frozen=True):
    """A sentence that says what to do next."""

    text: str


class More(Struct, frozen=True):
    """Such as `and 10 more`, for what the page lists in full under the id `anchor`."""

    text: str
    anchor: str = "rows"
    elsewhere: bool = False
    """The terminal adds that other formats list them all."""


class Fact(Struct, frozen=True):
    label: str
    value: "str | Sequence[Block]"
    status: Status | Verdict | None = None
    """The page shows it as a tag beside the label."""

    @property
    def blocks(self) -> "Sequence[Block]":
        return [self.value] if isinstance(self.value, str) else self.value


class Facts(Struct, frozen=True):
    """Labels in one column, and what each stands for in the next."""

    facts: Sequence[Fact]
    wrap: bool = False
    """The values are long sentences, which the terminal breaks into lines."""


class Subjects(Facts, frozen=True):
    """What was compared. The page shows it under the headline."""


class Table(Struct, frozen=True):
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()


class Paste(Struct, frozen=True):
    """Lines to copy: a command, some code, or part of a contract. They are never broken."""

    lines: Sequence[str]
    title: str = ""
    language: str = "sh"


class Log(Struct, frozen=True):
    """What another program printed."""

    lines: Sequence[str]
    title: str


class Excerpt(Struct, frozen=True):
    """Some lines of a source file, of which one is marked."""

    file: str
    lines: Sequence[SourceLine]
    marked: int | None


class SideBySide(Struct, frozen=True):
    """Two texts that start alike, from where they differ. They may hold line breaks."""

    shared: str
    baseline: str
    candidate: str
    sides: tuple[str, str] = ("baseline", "candidate")
    tokens: tuple[str, str] = ("", "")
    """What each starts with, which the page marks."""


class Coverage(Struct, frozen=True):
    """Additions to the page's lists of what was judged and what was not."""

    judged: Mapping[str, str]
    """Each subject, and what it was held to."""
    not_judged: Mapping[str, Sequence[str]]
    """Each reason, and the names that it applies to."""


class Section(Struct, frozen=True):
    title: str
    blocks: "Sequence[Block]"
    summary: str = ""
    """Follows the title on its line."""


class CheckResult(Struct, frozen=True):
    """One of the checks that a verdict is the gravest of. In JUnit, it is a test case."""

    name: str
    verdict: Verdict | None
    summary: str
    blocks: "Sequence[Block]" = ()


class TextOnly(Struct, frozen=True):
    """What the page leaves out, because one of its figures shows it better."""

    blocks: "Sequence[Block]"


class PageOnly(Struct, frozen=True):
    """A section of the page, under a heading of its own."""

    title: str
    blocks: "Iterable[Block]"
    """A generator here costs the other formats nothing."""
    note: str = ""


Block: TypeAlias = (
    str
    | Advice
    | More
    | Facts
    | Table
    | Paste
    | Log
    | Excerpt
    | SideBySide
    | Coverage
    | Section
    | CheckResult
    | TextOnly
    | PageOnly
)
