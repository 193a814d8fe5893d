"""Going through a history again: what every search does, and the search of a plan's stages."""

from twinrun.checks.bisect.history import Controls, History, SearchTrial, Tally
from twinrun.checks.bisect.question import MoreLaunches, Question, SearchAnswer


class Unanswered(Exception):
    def __init__(self, step: MoreLaunches) -> None:
        self.step = step


class JobBroke(Exception):
    """The job has stopped working even without controls."""


class Replay:
    def __init__(self, question: Question, history: History) -> None:
        self.question = question
        self.history = history
        self.breakers = {name: t for t, tally in history.items() for name in tally.blamed}

    def run(self, trial: SearchTrial, launches: int) -> Tally:
        tally = self.history.get(trial, Tally())
        if tally.state == "agreeing" and tally.launches < launches:
            raise Unanswered(MoreLaunches(trial, launches))
        return tally

    def rule_out_outage(self, crashes: tuple[str, ...]) -> None:
        """The search blames controls for crashes, but every launch crashes when a queue is down."""
        if any(
            t.purpose == "outage" and tally.state == "broke" for t, tally in self.history.items()
        ):
            raise JobBroke
        if crashes:
            self.run(SearchTrial((), "outage", after=crashes), 1)

    def refuted(self, controls: Controls, within: Controls) -> bool:
        """Whether these failed, or launches differed under more of the controls `within`.

        A crash says nothing of fewer controls, since one control may demand another.
        """
        return any(
            set(controls) <= set(trial.controls) <= set(within)
            if tally.state == "differed"
            else set(controls) == set(trial.controls)
            for trial, tally in self.history.items()
            if tally.state != "agreeing"
        )

    def drop_each(self, winner: SearchTrial, within: Controls) -> SearchTrial:
        """Drop controls until no single one can go."""
        for name in winner.controls:
            fewer = without(winner.controls, name)
            if not self.refuted(fewer, within) and (smaller := self.prove(fewer)):
                return self.drop_each(smaller, within)
        return winner

    def prove(self, controls: Controls) -> SearchTrial | None:
        raise NotImplementedError


class PlanReplay(Replay):
    """The stages in order, and then the first repeatable one without each of its controls."""

    def answer(self) -> SearchAnswer:
        for stage in self.question.stages:
            state = self.run(stage, self.question.launches).state
            if state == "agreeing":
                return SearchAnswer("repeatable", self.drop_each(stage, within=()), self.breakers)
            if state == "broke" and not stage.controls:
                return SearchAnswer("broken")
        differed = any(tally.state == "differed" for tally in self.history.values())
        return SearchAnswer("no_cure" if differed else "broken", breakers=self.breakers)

    def prove(self, controls: Controls) -> SearchTrial | None:
        trial = SearchTrial(controls, "drop")
        return trial if self.run(trial, self.question.launches).state == "agreeing" else None

    def refuted(self, controls: Controls, within: Controls) -> bool:
        # A plan's control may itself make launches differ, so nothing is inferred.
        return super().refuted(controls, within=controls)


def without(controls: Controls, *names: str) -> Controls:
    return tuple(name for name in controls if name not in names)
