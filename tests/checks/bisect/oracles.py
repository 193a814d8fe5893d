"""Scripted jobs, to run the search against without launching anything."""

import random
from dataclasses import dataclass, field, replace

from twinrun.checks.bisect.history import BARE, BARE_AGAIN, Tally
from twinrun.checks.bisect.question import Question, SearchAnswer
from twinrun.checks.bisect.search import next_step
from twinrun.launching.controls import catalogue

EVERY_CANDIDATE = tuple(
    name for name, control in catalogue().items() if not (control.opt_in or control.instead_of)
)


@dataclass
class Job:
    """Repeats under any of `cures`. Otherwise a launch is odd with the chance `rate`."""

    cures: list[set[str]]
    rate: float = 1.0
    one_odd_result: bool = False
    crashes: object = lambda controls: False
    spoilers: set[str] = field(default_factory=set)
    overrides: set[str] = field(default_factory=set)
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def result(self, controls):
        cured = any(cure <= controls for cure in self.cures) and not self.spoilers & controls
        if cured or self.rng.random() >= self.rate:
            return "usual"
        return "odd" if self.one_odd_result else self.rng.random()


@dataclass
class Outcome:
    answer: SearchAnswer
    history: dict

    @property
    def launches(self):
        return sum(tally.launches for tally in self.history.values())

    @property
    def cure(self):
        return set(self.answer.winner.controls) if self.answer.winner else None


def search(job, **question):
    question = Question(**{"launches": 3, "budget": 150, "candidates": EVERY_CANDIDATE, **question})
    history, results = {}, {}
    while not isinstance(step := next_step(question, history), SearchAnswer):
        seen = results.setdefault(step.trial, [])
        assert step.launches > len(seen), "the search asked for nothing new"
        tally = _extend(job, set(step.trial.controls), seen, step.launches)
        recurred = step.trial == BARE_AGAIN and not set(seen).isdisjoint(results[BARE])
        others = (t for t in history if t != step.trial and question.edition > 1)
        same = (t for t in others if not set(seen).isdisjoint(results[t]))
        history[step.trial] = replace(tally, recurred=recurred, same_as=frozenset(same))
    return Outcome(step, history)


def _extend(job, controls, seen, launches):
    if job.crashes(controls) or job.overrides & controls:
        return Tally(1, 0, "broke", tuple(job.overrides & controls))
    while len(seen) < launches:
        seen.append(job.result(controls))
        if seen[-1] != seen[0]:
            return Tally(len(seen), len(seen) - 1, "differed")
    return Tally(launches, launches)


def flaky_searches(count, causes=1, candidates=EVERY_CANDIDATE, suspects=(), **job):
    """Yield `(cure, outcome)` for jobs that differ in one launch of five, once that was seen."""
    rng = random.Random(count)
    while count:
        cure = set(rng.sample(candidates, causes))
        outcome = search(
            Job([cure], rate=0.2, rng=rng, **job), candidates=candidates, suspects=suspects
        )
        if outcome.cure != set():
            count -= 1
            yield cure, outcome
