"""Did my model's numbers change, and why?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from twinrun.base.version import VERSION

if TYPE_CHECKING:
    from twinrun.api.bisect import bisect
    from twinrun.api.compare import assert_matches, compare, load
    from twinrun.api.engine import engine
    from twinrun.api.locate import locate
    from twinrun.api.repeat import repeat
    from twinrun.api.trace import trace
    from twinrun.base.errors import TwinrunError
    from twinrun.report.document import Report

__version__ = VERSION
__all__ = [
    "Report",
    "TwinrunError",
    "assert_matches",
    "bisect",
    "compare",
    "engine",
    "load",
    "locate",
    "repeat",
    "trace",
]

# Imported on first use, so that the pytest plugin and `--help` do not pay for NumPy.
_HOMES = {
    "Report": "report.document",
    "TwinrunError": "base.errors",
    "assert_matches": "api.compare",
    "bisect": "api.bisect",
    "compare": "api.compare",
    "engine": "api.engine",
    "load": "api.compare",
    "locate": "api.locate",
    "repeat": "api.repeat",
    "trace": "api.trace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
    return getattr(import_module(f"twinrun.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
