from twinrun.dtypes import Array
from twinrun.metrics.figures import BlockFigures, Tolerance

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
