from typing import Any

from twinrun.comparison.metrics.figures import BlockFigures, Metrics, Spot, Tolerance
from twinrun.tensors.dtypes import Array

def measure(
    baseline: Array,
    baseline_type: int,
    candidate: Array,
    candidate_type: int,
    count: int,
    tolerance: Tolerance,
    most: int = 2,
    /,
) -> BlockFigures | None: ...
def measure_files(
    spans: list[Any], metrics: type[Metrics], spot: type[Spot], /
) -> list[tuple[list[Metrics], int, int] | None]: ...
def borrow_crc32(library: str, /) -> None: ...
def instruction_set() -> str: ...
