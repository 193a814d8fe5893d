from itertools import combinations

import pytest

from tests.checks.bisect.oracles import EVERY_CANDIDATE, Job, flaky_searches, search
from twinrun.checks.bisect.history import BARE, BARE_AGAIN, Flakiness, SearchTrial, Tally
from twinrun.checks.bisect.question import MoreLaunches, Question
from twinrun.checks.bisect.search import next_step

LETTERS = tuple("abcdef")


def stage(name, controls=""):
    return SearchTrial(tuple(controls), "planned", name)


def test_a_repeatable_job_costs_only_its_own_launches():
    outcome = search(Job([set()]), launches=5)
    assert (outcome.answer.winner, outcome.launches) == (BARE, 5)


MISLEADING = [(), ("hash-seed",), ("seed", "hash-seed")]


@pytest.mark.parametrize("suspects", MISLEADING)
def test_one_cause_is_found_within_19_launches(suspects):
    for name in EVERY_CANDIDATE:
        outcome = search(Job([{name}]), suspects=suspects)
        assert outcome.cure == {name}
        assert outcome.launches <= (11 if name in suspects else 19)


@pytest.mark.parametrize("suspects", MISLEADING)
def test_two_causes_are_found_within_27_launches(suspects):
    for pair in combinations(EVERY_CANDIDATE, 2):
        outcome = search(Job([set(pair)]), suspects=suspects)
        assert outcome.cure == set(pair)
        assert outcome.launches <= 27


def test_a_suspect_is_proved_as_surely_as_any_cure():
    outcome = search(Job([{"c"}]), candidates=LETTERS, suspects=("c",))
    launches = outcome.history[outcome.answer.winner].agreed
    assert (outcome.launches, launches) == (10, 6)
    assert Flakiness.of(outcome.history, ()).luck(launches) <= 0.02


def test_a_cured_result_that_came_before_shows_that_the_job_may_agree_by_luck():
    differed = Tally(2, 1, "differed")
    history = {BARE: differed, BARE_AGAIN: differed}
    suspect, question = SearchTrial(("a",), "confirm"), Question(3, 150, LETTERS, suspects=("a",))
    assert next_step(question, history | {suspect: Tally(6, 6)}).winner == suspect
    step = next_step(question, history | {suspect: Tally(6, 6, same_as=frozenset([BARE]))})
    assert step == MoreLaunches(suspect, 12)


def test_the_first_edition_asks_for_the_stages_that_it_always_did():
    outcome = search(Job([{"b"}]), candidates=tuple("abcd"), edition=1)
    asked = [("".join(trial.controls), tally.launches) for trial, tally in outcome.history.items()]
    assert asked == [("", 2), ("abcd", 2), ("", 2), ("ab", 2), ("a", 2), ("b", 5)]


def test_crashes_at_the_end_call_for_one_launch_without_controls():
    question = Question(3, 150, candidates=("a",))
    history = {BARE: Tally(2, 1, "differed"), SearchTrial(("a",)): Tally(2, 1, "differed")}
    assert next_step(question, history).reason == "no_cure"
    step = next_step(question, history, ("try_a_r1",))
    assert (step.trial.controls, step.launches) == ((), 1)
    assert next_step(question, history | {step.trial: Tally(1, 1)}).reason == "no_cure"
    assert next_step(question, history | {step.trial: Tally(1, 0, "broke")}).reason == "broken"


def test_crashes_call_for_no_launch_in_a_plan_or_of_a_job_that_never_ran():
    planned = stage("A", "x")
    history = {planned: Tally(2, 1, "differed")}
    assert next_step(Question(3, 150, stages=(planned,)), history, ("A_r1",)).reason == "no_cure"
    history = {BARE: Tally(1, 0, "broke")}
    assert next_step(Question(3, 150, candidates=("a",)), history, ("r0",)).reason == "broken"


def test_a_stand_in_is_not_tried_for_a_control_that_only_did_not_apply():
    job = Job([{"c"}], overrides={"b"})
    assert search(job, candidates=LETTERS, stand_ins={"c": "b"}).cure is None


@pytest.mark.parametrize("size", [3, 6])
def test_larger_cures_are_found_too(size):
    for cure in combinations(LETTERS, size):
        assert search(Job([set(cure)]), candidates=LETTERS).cure == set(cure)


def test_that_nothing_helps_takes_four_launches():
    outcome = search(Job([]))
    assert (outcome.answer.reason, outcome.launches) == ("no_cure", 4)


def test_of_two_cures_the_earlier_is_named():
    assert search(Job([{"e"}, {"b"}]), candidates=LETTERS).cure == {"b"}
    assert search(Job([{"a", "f"}, {"a", "d"}]), candidates=LETTERS).cure == {"a", "d"}


def test_the_winner_is_confirmed_on_at_least_n_launches_of_its_own():
    outcome = search(Job([{"c"}]), candidates=LETTERS, launches=20)
    assert outcome.answer.winner.purpose == "confirm"
    assert outcome.history[outcome.answer.winner].agreed == 20


@pytest.mark.parametrize("one_odd_result", [True, False])
def test_a_job_that_differs_in_one_launch_of_five(one_odd_result):
    results = list(flaky_searches(100, candidates=LETTERS, one_odd_result=one_odd_result))
    assert sum(outcome.cure == cure for cure, outcome in results) >= 90
    assert sum(outcome.cure not in (cure, None) for cure, outcome in results) <= 1
    assert max(outcome.launches for _, outcome in results) <= 150


@pytest.mark.parametrize("crasher", "abcef")
def test_a_control_that_crashes_the_job_is_named_and_the_search_goes_on(crasher):
    outcome = search(Job([{"d"}], crashes=lambda used: crasher in used), candidates=LETTERS)
    assert outcome.cure == {"d"}
    assert list(outcome.answer.breakers) == [crasher]


def test_a_crash_is_never_a_cure():
    outcome = search(Job([{"d"}], crashes=lambda used: "d" in used), candidates=LETTERS)
    assert (outcome.answer.reason, list(outcome.answer.breakers)) == ("no_cure", ["d"])


@pytest.mark.parametrize(("cause", "cure"), [("b", {"b", "e"}), ("a", {"a"}), ("c", {"c"})])
def test_a_control_that_demands_another(cause, cure):
    job = Job([{cause}], crashes=lambda used: "b" in used and "e" not in used)
    assert search(job, candidates=LETTERS).cure == cure


def test_a_stand_in_is_tried_only_after_its_principal_crashed():
    question = {"candidates": LETTERS, "stand_ins": {"c": "b"}}
    assert search(Job([{"c"}]), **question).cure is None
    assert search(Job([{"c"}], crashes=lambda used: "b" in used), **question).cure == {"c"}


def test_a_control_that_did_not_apply_is_set_aside_after_one_launch():
    outcome = search(Job([{"b"}], overrides={"b"}), candidates=LETTERS)
    assert (outcome.answer.reason, list(outcome.answer.breakers)) == ("no_cure", ["b"])
    assert outcome.launches == 5


def test_controls_that_clash_are_tried_apart():
    outcome = search(Job([{"a", "e"}]), candidates=LETTERS, clashes={frozenset("de")})
    assert outcome.cure == {"a", "e"}
    assert not any({"d", "e"} <= set(trial.controls) for trial in outcome.history)


@pytest.mark.parametrize("cause", "be")
def test_an_own_control_that_makes_launches_differ_hides_no_cure(cause):
    job = Job([{cause}], spoilers={"a"})
    assert search(job, candidates=LETTERS, own=("a", "b")).cure == {cause}


def test_a_job_that_crashes_without_controls_is_launched_once():
    outcome = search(Job([], crashes=lambda used: True))
    assert (outcome.answer.reason, outcome.launches) == ("broken", 1)


def test_an_outage_during_the_search_is_blamed_on_no_control():
    stages = iter([False])
    outcome = search(Job([{"seed"}], crashes=lambda used: next(stages, True)))
    assert (outcome.answer.reason, outcome.answer.breakers) == ("broken", {})
    assert outcome.launches <= 8


def test_a_short_budget_is_never_exceeded_and_never_gives_a_cure():
    needed = search(Job([{"c", "e"}]), candidates=LETTERS).launches
    for budget in range(2, needed):
        outcome = search(Job([{"c", "e"}]), candidates=LETTERS, budget=budget)
        assert (outcome.answer.reason, outcome.cure) == ("budget", None)
        assert outcome.launches <= budget


def test_a_refuted_agreement_is_not_believed_again():
    differed, agreed = Tally(5, 4, "differed"), Tally(30, 30)
    history = {
        BARE: differed,
        SearchTrial(("a", "b")): agreed,
        SearchTrial(("a",)): Tally(2, 2),
        SearchTrial(("a",), "confirm"): differed,
    }
    step = next_step(Question(3, 150, candidates=("a", "b")), history)
    assert isinstance(step, MoreLaunches)
    assert step.trial == SearchTrial(("b",), "confirm")


def test_a_plan_stops_at_its_first_repeatable_stage_and_drops_each_control():
    stages = (stage("A"), stage("B", "xyz"), stage("C", "y"))
    outcome = search(Job([{"y"}]), launches=2, stages=stages)
    tried = ["".join(trial.controls) for trial in outcome.history]
    assert tried == ["", "xyz", "yz", "z", "y"]
    assert (outcome.cure, outcome.launches) == ({"y"}, 10)


def test_a_plan_goes_on_after_a_crash_under_controls_but_not_without():
    stages = (stage("A"), stage("B", "x"), stage("C", "y"))
    assert search(Job([{"y"}], crashes=lambda used: "x" in used), stages=stages).cure == {"y"}
    outcome = search(Job([{"y"}], crashes=lambda used: not used), stages=stages)
    assert (outcome.answer.reason, outcome.launches) == ("broken", 1)


def test_a_plan_may_find_that_none_of_its_controls_is_needed():
    assert search(Job([set()]), stages=(stage("B", "xy"),)).cure == set()


def test_luck_follows_the_rule_of_succession():
    assert Flakiness(0, 1).luck(2) == pytest.approx(1 / 3)
    assert Flakiness(0, 3).luck(5) == pytest.approx(1 / 70)
    assert Flakiness(0, 3).launches_for(0.02) == 5
    assert Flakiness(400, 100).luck(11) == pytest.approx(0.8**10, rel=0.05)
