"""What the checks of an engine found."""

from msgspec import Struct

from twinrun.report.verdict import Verdict


class EngineFindings(Struct, kw_only=True):
    @property
    def verdict(self) -> Verdict:
        return "inconclusive"
