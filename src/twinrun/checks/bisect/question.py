"""What a search is asked, and what it replies: the next step, or its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from twinrun.checks.bisect.history import Controls, SearchTrial
from twinrun.launching.journal import EDITION


@dataclass(frozen=True)
class Question:
    launches: int
    """How many must agree before the job, or its cure, is called repeatable."""
    budget: int
    candidates: Controls = ()
    """In order of preference."""
    own: Controls = ()
    """The user's candidates. Unlike the catalogue's, one may itself make launches differ."""
    clashes: frozenset[frozenset[str]] = frozenset()
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """Candidates held back until another, the value, breaks the job."""
    stages: tuple[SearchTrial, ...] = ()
    """A plan's stages. With any, the candidates are not used."""
    suspects: Controls = ()
    """Candidates that the evidence points to. Each is tried alone before the rest."""
    edition: int = EDITION


@dataclass(frozen=True)
class MoreLaunches:
    """Bring the trial up to so many launches, stopping at a disagreement or a fault."""

    trial: SearchTrial
    launches: int


@dataclass(frozen=True)
class SearchAnswer:
    reason: Literal["repeatable", "no_cure", "broken", "budget"]
    winner: SearchTrial | None = None
    """The trial whose agreement shows the cure, or that none is needed."""
    breakers: Mapping[str, SearchTrial] = field(default_factory=dict)
    """Controls that were set aside, each with the trial that it broke."""
