"""Locating between two unmodified scripts, each in its own interpreter."""

from twinrun.checks.locate.scripts.run import locate_scripts

__all__ = ["locate_scripts"]
