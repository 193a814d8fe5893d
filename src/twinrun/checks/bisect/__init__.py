"""Which controls, and no more, make a job repeatable?"""

from twinrun.checks.bisect.request import known_launches, make_plan
from twinrun.checks.bisect.run import bisect_plan

__all__ = ["bisect_plan", "known_launches", "make_plan"]
