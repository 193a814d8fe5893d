"""The `twinrun` fixture. Every pytest run loads this file, so it imports nothing of weight."""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from twinrun.pytest_plugin.fixture import Checker

WROTE = "twinrun_wrote"
"""The user property by which a test tells of a baseline it wrote; xdist carries those home."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("twinrun").addoption(
        "--twinrun-update",
        action="store_true",
        help="Store the values that twinrun.check is given as the new baselines.",
    )


@pytest.fixture
def twinrun(request: pytest.FixtureRequest) -> "Checker":
    """Check arrays, nests or folders against a stored baseline: `twinrun.check(outputs)`."""
    from twinrun.pytest_plugin.fixture import Checker

    return Checker(request.node, update=request.config.getoption("twinrun_update"))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if not config.getoption("twinrun_update"):
        return
    written = {
        path
        for reports in terminalreporter.stats.values()
        for report in reports
        for key, path in getattr(report, "user_properties", ())
        if key == WROTE
    }
    terminalreporter.section("twinrun")
    for line in [f"wrote {path}" for path in sorted(written)] or ["no baseline changed"]:
        terminalreporter.line(line)
