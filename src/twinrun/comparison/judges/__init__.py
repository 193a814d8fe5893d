"""The judges. Each claims some pairs, measures what it needs, and gives their rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any, ClassVar

from msgspec import Struct

from twinrun.comparison.metrics.measure import Measure, Progress, measure_all
from twinrun.comparison.pairing import Pair
from twinrun.contract import Caution, Criteria
from twinrun.report.rows import Row


class Context(Struct, frozen=True):
    """What the judges of one comparison share."""

    criteria: Criteria
    progress: Progress | None = None
    measure: Measure = measure_all


class Judgement(Struct):
    rows: list[Row]
    """One for each pair that was claimed. Nothing changes their status afterwards."""
    warnings: list[str] = []
    findings: dict[str, Any] = {}
    """Fields of the report, for what spans several rows."""
    cautions: list[Caution] = []


class Judge(ABC):
    name: ClassVar[str]
    has_values: ClassVar[bool] = True
    """False where the baseline holds only a record of its values."""

    def claim(self, pairs: Sequence[Pair], criteria: Criteria) -> Sequence[Pair]:
        """The pairs to judge, of those that no earlier judge took: by default, by their rule."""
        return [pair for pair in pairs if criteria.contract.rule_for(pair.name).judge == self.name]

    @abstractmethod
    def judge(self, pairs: Sequence[Pair], context: Context) -> Judgement: ...

    def needs_together(self, criteria: Criteria) -> set[str]:
        """The names of outputs that mean nothing one at a time."""
        return set()

    def suggest(self, pairs: Sequence[Pair]) -> str | None:
        """Lines for a contract that would bring this judge in, if the pairs look like its own."""
        return None


def judge_named(name: str) -> Judge:
    """A judge that a contract can ask for is the `JUDGE` of the module with its name."""
    judge: Judge = import_module(f"{__name__}.{name}").JUDGE
    return judge


def judged_together(criteria: Criteria) -> set[str]:
    """The names of outputs that cannot be left out without the others."""
    judges = map(judge_named, criteria.contract.judges)
    return {name for judge in judges for name in judge.needs_together(criteria)}
