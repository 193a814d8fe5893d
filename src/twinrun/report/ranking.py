"""Which rows deserve a reader's attention first."""

import math
from collections.abc import Iterable

from twinrun.report.rows import Row

_STATUSES = ("differs", "missing", "error", "inconclusive", "within", "not_judged", "identical")


def worst_first(rows: Iterable[Row]) -> list[Row]:
    """By status, then by relative error. A difference without a size, such as a NaN, leads."""

    def place(row: Row) -> tuple[int, float]:
        return _STATUSES.index(
            row.status
        ), -math.inf if row.relative_l2 is None else -row.relative_l2

    return sorted(rows, key=place)
