from twinrun.comparison.metrics.figures import BlockFigures, Tolerance
from twinrun.tensors.dtypes import Array

def measure(
    baseline: Array,
    baseline_type: int,
    candidate: Array,
    candidate_type: int,
    count: int,
    tolerance: Tolerance,
    portable: bool = False,
    /,
) -> BlockFigures | None: ...
def instruction_set() -> str: ...
