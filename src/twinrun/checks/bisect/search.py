"""The search for the smallest cure: a pure function from the trials so far to the next step.

Each call replays the search from its start over the history, and stops at the first question that
the history cannot answer. A disagreement is proof, and an agreement only a sample. So when a later
launch refutes an agreement, the replay simply takes another path, and nothing needs undoing.
"""

from collections.abc import Iterator
from itertools import accumulate

from twinrun.checks.bisect.history import (
    BARE,
    BARE_AGAIN,
    Controls,
    Flakiness,
    History,
    SearchTrial,
    Tally,
)
from twinrun.checks.bisect.question import MoreLaunches, Question, SearchAnswer
from twinrun.checks.bisect.replay import JobBroke, PlanReplay, Replay, Unanswered, without

CONFIRMING_LUCK = 0.02
"""The chance of luck that a winner must get under, for a job that has always differed."""
_FIRST_FLAKY_LUCK, _FLAKY_LUCK = 0.01, 0.002
"""The same for a job that has sometimes agreed with itself, in the first edition and since. Lower,
because several wrong guesses may each get their chance."""
_FLAKY_LUCK_OF_SEVERAL = 0.0002
"""For a cure of several controls, which is where a search that luck has misled mostly ends."""
_SURE_ENOUGH_TO_CONFIRM = 0.7
"""Low, because a wrong turn costs only launches: confirmation exposes it."""
_SURE = 0.95
_ANOTHER_CAUSE = 0.1
"""The odds that a control which fails alone is needed all the same."""
_ENOUGH_FAILURES = 3
"""So many stages that differ show the rate as well as one more without controls would."""
_LONG_PROOF = 45
_SAMPLE = 12
"""Launches in which a job that differs in one of five shows it nine times in ten."""
_NEXT_TO_NEVER = 1e-6
_SPLIT = 0.48
"""Ties go to the shorter list: a stage that differs is proof, and also measures the rate."""
_SPLIT_BY_ONES = 0.6
"""Where agreement takes one launch and disagreement two, the longer list is the cheaper guess."""


def next_step(
    question: Question, history: History, crashes: tuple[str, ...] = ()
) -> MoreLaunches | SearchAnswer:
    """`crashes` names the launches that crashed or timed out since the last one that did not."""
    replay = (PlanReplay if question.stages else CatalogueReplay)(question, history)
    try:
        answer = replay.answer()
        if not question.stages and answer.reason != "broken":
            replay.rule_out_outage(crashes)
        return answer
    except JobBroke:
        return SearchAnswer("broken")
    except Unanswered as unanswered:
        trial, wanted = unanswered.step.trial, unanswered.step.launches
    left = question.budget - sum(tally.launches for tally in history.values())
    affordable = history.get(trial, Tally()).launches + left
    if left <= 0 or affordable < min(wanted, 2):
        return SearchAnswer("budget", breakers=replay.breakers)
    return MoreLaunches(trial, min(wanted, affordable))


class CatalogueReplay(Replay):
    """No controls, then each suspect, then all at once, then halving to find what is needed."""

    def __init__(self, question: Question, history: History) -> None:
        super().__init__(question, history)
        self.flakiness = Flakiness.of(history, question.own)

    def answer(self) -> SearchAnswer:
        bare = self.run(BARE, self.question.launches)
        if bare.state != "differed":
            return (
                SearchAnswer("repeatable", BARE)
                if bare.state == "agreeing"
                else SearchAnswer("broken")
            )
        for name in self.question.suspects:
            # No launch chose it, so its first two count towards its proof.
            if self.run(SearchTrial((name,), "confirm"), 2).state == "agreeing":
                self.measure_rate()
                if winner := self.prove((name,)):
                    return SearchAnswer("repeatable", winner, self.breakers)
        for wanted in self.bundles():
            bundle = self.working_bundle(wanted)
            if (
                not self.refuted(bundle, within=bundle)
                and self.run(SearchTrial(bundle), 2).agreed > 1
            ):
                self.measure_rate()
                return SearchAnswer("repeatable", self.narrow(bundle), self.breakers)
        return SearchAnswer("no_cure", breakers=self.breakers)

    def measure_rate(self) -> None:
        """One differing pair does not tell a job that always differs from one that seldom does."""
        enough = self.question.edition > 1 and self.flakiness.disagreements >= _ENOUGH_FAILURES
        if self.history[BARE].agreed == 1 and not enough:
            self.recheck()

    def recheck(self) -> None:
        if self.run(BARE_AGAIN, 2).state == "broke":
            raise JobBroke

    def bundles(self) -> Iterator[Controls]:
        """Sets to try whole. Where two controls clash, the earlier in the list gets in."""
        candidates, own = self.question.candidates, self.question.own
        yield candidates
        for name in candidates:
            if any(name in pair for pair in self.question.clashes):
                yield (name, *candidates)
        built_in = without(candidates, *own)
        yield built_in
        for name in own:
            yield (name, *built_in)

    def working_bundle(self, wanted: Controls) -> Controls:
        """As many of the controls as can be used together without breaking the job."""
        while True:
            bundle = self.compatible(wanted)
            if not bundle or not self.breaks(bundle):
                return bundle
            sound, broken = 0, len(bundle)
            while broken - sound > 1:
                middle = (sound + broken) // 2
                sound, broken = (
                    (sound, middle) if self.breaks(bundle[:middle]) else (middle, broken)
                )
            if broken == 1:
                self.recheck()  # When a queue is down, each control in turn would take the blame.
            self.breakers[bundle[broken - 1]] = SearchTrial(bundle[:broken])

    def compatible(self, wanted: Controls) -> Controls:
        chosen: list[str] = []
        for name in wanted:
            original = self.question.stand_ins.get(name)
            held_back = original is not None and not self.crashed_the_job(original)
            clashes = any(frozenset((name, other)) in self.question.clashes for other in chosen)
            if not (held_back or clashes or name in self.breakers):
                chosen.append(name)
        return self.in_order(*chosen)

    def crashed_the_job(self, name: str) -> bool:
        return name in self.breakers and not self.history[self.breakers[name]].blamed

    def breaks(self, controls: Controls) -> bool:
        return self.run(SearchTrial(controls), 1).state == "broke"

    def narrow(self, bundle: Controls) -> SearchTrial:
        """Invariant: `needed` alone is refuted, and together with `rest` it has agreed."""
        needed: Controls = ()
        rest = bundle
        while True:
            last = self.last_needed(needed, rest, bundle)
            needed, rest = self.in_order(*needed, rest[last]), rest[:last]
            if not self.refuted(needed, bundle) and (winner := self.prove(needed)):
                return self.drop_each(winner, bundle)

    def last_needed(self, needed: Controls, rest: Controls, bundle: Controls) -> int:
        """Where the shortest start of `rest` that completes a cure ends.

        A binary search that allows for luck: it splits the odds, not the list. For a job that
        always differs, the two are the same.
        """
        starts = [self.in_order(*needed, *rest[: end + 1]) for end in range(len(rest))]
        first = 1 + max((i for i, s in enumerate(starts) if self.refuted(s, bundle)), default=-1)
        places = range(first, len(rest))
        suffices = {i: not self.refuted((*needed, rest[i]), bundle) for i in places}
        *odds, odds_of_no_cure = self.likelihoods([*rest[first:], None], bundle)
        weights = {i: odds[i - first] * (1 if suffices[i] else _ANOTHER_CAUSE) for i in places}
        total = sum(weights.values()) + odds_of_no_cure
        best = max(places, key=weights.__getitem__)
        if weights[best] >= total * (_SURE_ENOUGH_TO_CONFIRM if suffices[best] else _SURE):
            return best
        shares = dict(zip(places, accumulate(w / total for w in weights.values()), strict=True))
        # One launch is then enough, if it gives the result that more controls gave.
        by_ones = self.question.edition > 1 and not self.flakiness.agreements
        split = _SPLIT_BY_ONES if by_ones else _SPLIT
        trial = SearchTrial(starts[min(places, key=lambda i: abs(shares[i] - split))])
        launches = self.history.get(trial, Tally()).launches
        if self.flakiness.agreements:
            raise Unanswered(MoreLaunches(trial, max(launches, 1) + 3))
        raise Unanswered(MoreLaunches(trial, max(launches + 1, 1 if by_ones else 2)))

    def likelihoods(self, suspects: list[str | None], bundle: Controls) -> list[float]:
        """If a control is needed, each agreement without it was luck. None stands for no cure."""
        agreeing = [
            (trial.controls, tally.agreed - 1 + bool(tally.same_as))
            for trial, tally in self.history.items()
            if tally.state == "agreeing" and set(trial.controls) <= set(bundle)
        ]
        lucky = [sum(n for controls, n in agreeing if name not in controls) for name in suspects]
        chance = self.flakiness.luck(2) if self.flakiness.agreements else _NEXT_TO_NEVER
        return [chance ** (count - min(lucky)) for count in lucky]

    def prove(self, controls: Controls) -> SearchTrial | None:
        """Only fresh launches count: those that picked the winner may have been lucky."""
        trial = SearchTrial(controls, "confirm")
        launches = max(
            self.question.launches, self.flakiness.launches_for(self.allowed_luck(controls))
        )
        is_long = launches > max(self.question.launches, _LONG_PROOF)
        if self.question.edition > 1 and is_long and self.run(trial, _SAMPLE).state == "agreeing":
            self.sharpen_rate()
        return trial if self.run(trial, launches).state == "agreeing" else None

    def allowed_luck(self, controls: Controls) -> float:
        if not self.flakiness.agreements:
            return CONFIRMING_LUCK
        if self.question.edition == 1:
            return _FIRST_FLAKY_LUCK
        return _FLAKY_LUCK if len(controls) == 1 else _FLAKY_LUCK_OF_SEVERAL

    def sharpen_rate(self) -> None:
        """A rate that rests on few disagreements makes a proof long, and more are cheap to get."""
        for number in range(2, 8):
            trial = SearchTrial((), "recheck", f"no_controls_again_{number}")
            if self.run(trial, _SAMPLE).state == "broke":
                raise JobBroke

    def in_order(self, *names: str) -> Controls:
        return tuple(name for name in self.question.candidates if name in names)
