"""The old place of `twinrun.sources.hints`."""

from twinrun.sources.hints import Hint, parse_hint

__all__ = ["Hint", "parse_hint"]
