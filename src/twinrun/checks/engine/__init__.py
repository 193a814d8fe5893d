"""The four checks of an engine: signature, repeat, old against new, and batch against single."""

from twinrun.checks.engine.request import Request, make_expected
from twinrun.checks.engine.sequence import check_engine

__all__ = ["Request", "check_engine", "make_expected"]
