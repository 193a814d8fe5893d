"""The four answers, and how several combine into one."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["pass", "fail", "error", "inconclusive"]

EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "error": 2, "inconclusive": 3}
_GRAVEST_FIRST: tuple[Verdict, ...] = ("fail", "error", "inconclusive", "pass")


def gravest(verdicts: Iterable[Verdict | None]) -> Verdict:
    """None stands for something not judged. With nothing judged, nothing passes."""
    given = set(verdicts)
    return next((verdict for verdict in _GRAVEST_FIRST if verdict in given), "inconclusive")
