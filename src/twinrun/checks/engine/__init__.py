"""The four checks of an engine: signature, repeat, old against new, and batch against single."""

from twinrun.checks.engine.request import EngineRequest, make_expected
from twinrun.checks.engine.sequence import check_engine

__all__ = ["EngineRequest", "check_engine", "make_expected"]
