import json
import re

import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr

import twinrun
from tests.comparison.judges.answers import (
    bare,
    chat,
    completion,
    record,
    step,
    steps,
    write_lines,
    write_log,
)
from twinrun.render.text import render_text
from twinrun.sources.formats.generations import log_line, parse_response

OPENING = steps("the sky is")
TIE = (0.451, 0.449, 0.05)


@pytest.fixture
def judge(tmp_path):
    def compare(old, new, **options):
        sides = [each if isinstance(each, list) else [each] for each in (old, new)]
        paths = [write_log(tmp_path / f"{n}.jsonl", *s) for n, s in zip("ab", sides, strict=True)]
        return twinrun.compare(*paths, **options or {"judge": "generations"})

    return compare


def forked(shares):
    return (
        chat([*OPENING, step(" blue", " grey", shares=shares), *steps("today")]),
        chat([*OPENING, step(" grey", " blue", shares=shares), *steps("and it rains")]),
    )


def test_a_fork_at_a_near_tie_passes_and_is_shown(judge):
    report = judge(*forked(TIE))
    figures = report.rows[0].meaning.figures
    assert (report.verdict, figures.positions, figures.ties, figures.changed) == ("pass", 4, 1, 0)
    assert figures.fork.at.margin == pytest.approx(np.log(0.451 / 0.449))
    text = render_text(report)
    assert "1 answer agrees over 4 tokens; 1 fork, at a near tie" in text.splitlines()[0]
    assert not report.warnings
    assert all(part in text for part in ("the sky is", "blue today", "grey and it rains"))


def test_a_fork_at_a_wide_margin_fails_however_many_tokens_agree(judge):
    old, new = forked((0.6, 0.3, 0.05))
    agreeing = [chat(steps("a b c d e f g h") * 20)] * 5
    report = judge([old, *agreeing], [new, *agreeing])
    assert [row.status for row in report.rows] == ["differs"] + ["identical"] * 5
    assert "margin 0.693 nats" in render_text(report)


def test_the_tie_margin_is_the_rules(judge):
    contract = {"rule": [{"judge": "generations", "tie_margin": 0.001}]}
    assert judge(*forked(TIE), contract=contract).verdict == "fail"


def test_equal_text_fails_when_its_probabilities_moved(judge):
    moved = [step(each["token"], shares=(0.6, 0.3, 0.05)) for each in OPENING]
    (row,) = judge(chat(OPENING), chat(moved)).rows
    assert row.broken[0].limit == "mean_kl_max"
    assert row.max_abs == pytest.approx(np.log(0.9 / 0.6))


def test_the_mean_is_pooled_over_the_log(judge):
    moved = chat([step(" a", shares=(0.85, 0.11, 0.02))])
    assert judge(chat(steps("a")), moved).verdict == "fail"
    assert judge([chat(steps("a")), chat(OPENING * 9)], [moved, chat(OPENING * 9)]).passed


def test_lists_with_no_token_in_common_are_far_apart(judge):
    old, new = (chat([step(*tokens)]) for tokens in ("abc", "def"))
    figures = judge(old, new).rows[0].meaning.figures
    assert figures.max_kl > 3
    assert (figures.changed, figures.fork.at.margin) == (1, None)


@pytest.mark.parametrize("seed", range(20))
def test_the_kl_of_top_lists_is_near_the_whole_kl(judge, seed):
    random = np.random.default_rng(seed)
    logits = 4 * random.standard_normal(50)
    sides = [log_softmax(logits), log_softmax(logits + 0.3 * random.standard_normal(50))]

    def logged(logprobs):
        best = np.argsort(-logprobs)[:10]
        return chat([step(*map(str, best), shares=np.exp(logprobs[best]))])

    whole = rel_entr(*np.exp(sides)).sum()
    assert 0.5 * whole < judge(*map(logged, sides)).rows[0].meaning.figures.max_kl < 1.02 * whole


def test_without_logprobs_only_equal_text_passes(judge):
    same = judge(bare("yes"), bare("yes"))
    assert same.passed
    assert "by text alone" in render_text(same).splitlines()[0]
    other = judge(chat(OPENING), bare(" the sky was"))
    assert other.verdict == "inconclusive"
    assert "top_logprobs" in render_text(other)


@pytest.mark.parametrize(("old", "new"), [("", ""), ("yes", ""), ("", "yes")])
def test_one_empty_answer_is_not_called_two(judge, old, new):
    report = judge(bare(old), bare(new))
    assert report.verdict == "inconclusive"
    assert (report.rows[0].message == "both answers are empty") == (old == new)


def test_a_fork_without_rivals_cannot_pass(judge):
    old, new = (chat([step(token, shares=(0.45,))]) for token in "ab")
    report = judge(old, new)
    assert not report.passed
    assert report.rows[0].meaning.figures.lacks == "top_logprobs"


def test_a_sampled_fork_fails_and_says_why(judge):
    sampled = step(" a", " b")
    sampled |= sampled["top_logprobs"][1]
    report = judge(chat([step(" a", " b")]), chat([sampled]))
    assert report.verdict == "fail"
    assert "temperature 0" in render_text(report)


def test_forced_tokens_are_judged_by_their_leaders(judge):
    old = [step(" a", " b", shares=TIE), *OPENING]
    forced = step(" b", " a", shares=TIE)
    forced |= forced["top_logprobs"][1]
    figures = judge(chat(old), chat([forced, *OPENING])).rows[0].meaning.figures
    assert (figures.positions, figures.ties, figures.fork) == (4, 1, None)


@pytest.mark.parametrize("ending", [[], [step("")], [step("</s>")], [step("<|eot_id|>")]])
def test_the_spelling_of_the_end_is_no_fork(judge, ending):
    old = chat([*OPENING, step("<|im_end|>")], text=" the sky is")
    report = judge(old, chat([*OPENING, *ending], text=" the sky is"))
    assert report.passed
    assert report.rows[0].meaning.figures.fork is None


def test_an_answer_that_ends_early(judge):
    longer = chat([*OPENING, *steps("blue")])
    assert judge(longer, chat(OPENING)).verdict == "fail"
    cut = judge(longer, chat(OPENING, finish="length"))
    assert cut.verdict == "inconclusive"
    assert "max_tokens" in render_text(cut)
    assert judge(chat([*OPENING, step(" blue", "</s>", shares=TIE)]), chat(OPENING)).passed


def test_ids_tell_apart_tokens_of_one_spelling(judge):
    def numbered(first):
        position = step("", "", "")
        for number, token in enumerate(position["top_logprobs"]):
            token["id"] = first + number
        return chat([position | {"id": first}])

    assert judge(numbered(1), numbered(1)).passed
    assert judge(numbered(1), numbered(7)).verdict == "fail"


def test_other_text_from_the_same_tokens_fails(judge):
    assert judge(chat(OPENING), chat(OPENING, text="theskyis")).rows[0].broken[0].limit == "text"


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_nan_fails(judge, value):
    broken = chat([*OPENING[:2], OPENING[2] | {"logprob": value}])
    assert judge(chat(OPENING), broken).rows[0].broken[0].limit == "nan"


@pytest.mark.parametrize("mask", [-9999.0, -3.4e38, float("-inf")])
def test_values_that_are_no_measurements_are_left_out(judge, mask):
    padded = step(" a")
    padded["top_logprobs"] = [{"token": "?", "logprob": mask}, *padded["top_logprobs"][::-1]]
    assert judge(chat(steps("a")), chat([padded])).rows[0].status == "identical"


def test_a_reference_sets_the_limits(judge, tmp_path):
    def drifted(by):
        return chat([step(" a", shares=(0.6 + by, 0.3 - by, 0.05))] * 5)

    truth = write_log(tmp_path / "truth.jsonl", drifted(0))
    options = {"judge": "generations", "reference": truth}
    assert judge(drifted(0.1), drifted(-0.1), **options).passed
    assert judge(drifted(0.002), drifted(0.01), **options).verdict == "fail"
    assert judge(drifted(0), drifted(0.01), **options).verdict == "inconclusive"


def test_a_fork_from_the_reference_is_labelled_so(judge, tmp_path):
    truth, new = forked((0.6, 0.3, 0.05))
    reference = write_log(tmp_path / "truth.jsonl", truth)
    report = judge(forked((0.61, 0.29, 0.05))[0], new, judge="generations", reference=reference)
    assert re.search(r"reference .* blue today", render_text(report))


def compare_files(tmp_path, text, suffix=".jsonl"):
    old = write_log(tmp_path / "old.jsonl", chat(OPENING), chat(steps("a b")))
    (new := tmp_path / f"new{suffix}").write_bytes(text.encode())
    return twinrun.compare(old, new, judge="generations")


BODIES = [chat(OPENING), completion(steps("a b"))]
RECORDS = [json.dumps(record(number, body)) for number, body in enumerate(BODIES)]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        ("\n".join(RECORDS[::-1]), ".jsonl"),
        ("\ufeff" + "\r\n\r\n".join(RECORDS), ".jsonl"),
        (json.dumps(BODIES, indent=2), ".json"),
        ("\n".join(json.dumps({"id": f"chatcmpl-{n:032}"} | BODIES[n]) for n in (0, 1)), ".jsonl"),
        ("\n".join(json.dumps({"id": f"prompt-{n}"} | BODIES[n]) for n in (1, 0)), ".jsonl"),
    ],
)
def test_layouts_of_a_log(tmp_path, text, suffix):
    assert [row.status for row in compare_files(tmp_path, text, suffix).rows] == ["identical"] * 2


FAILED = {"custom_id": "prompt-1", "response": None, "error": {"message": "too long"}}


@pytest.mark.parametrize(
    ("second", "verdict", "words"),
    [
        ("", "fail", "not in the candidate"),
        (json.dumps(FAILED), "error", "the request failed (too long)"),
        ('{"custom_id": "prompt-1", "response": {"status_code": 503}}', "error", "status 503"),
        (json.dumps(record(1, {"choices": []})), "error", "no choices"),
        (json.dumps(record(1, chat([step("a", shares=(9, 3))]))), "error", "are these logits"),
        (json.dumps(record(1, chat([step("a", shares=(1, 1))]))), "error", "more than 1"),
        (json.dumps(record(1, chat(steps("a b"), "abort"))), "error", "failed (finish_reason"),
        (RECORDS[0], "error", "occurs twice"),
        (RECORDS[1][:50], "error", "line 2 is cut short"),
    ],
)
def test_a_damaged_log(tmp_path, second, verdict, words):
    report = compare_files(tmp_path, f"{RECORDS[0]}\n{second}")
    assert report.verdict == verdict
    assert words in render_text(report)


def test_nothing_never_passes(judge, tmp_path):
    assert judge(bare(""), bare("")).verdict == "inconclusive"
    empty = write_lines(tmp_path / "empty.jsonl", [])
    report = twinrun.compare(empty, empty, judge="generations")
    assert report.verdict == "error"
    assert "holds no answers" in render_text(report)


def test_a_log_in_utf_16(tmp_path):
    old = write_log(tmp_path / "old.jsonl", chat(OPENING))
    (new := tmp_path / "new.jsonl").write_text(old.read_text(), "utf-16")
    assert twinrun.compare(old, new, judge="generations").passed


def test_the_judge_is_suggested(judge):
    assert "--judge generations" in render_text(judge(*forked(TIE), atol=1))


def test_a_tensor_is_no_log():
    (row,) = twinrun.compare(np.ones(3, "u1"), np.ones(3, "u1"), judge="generations").rows
    assert row.status == "error"
    assert "a log of chat or completion responses" in row.message


def test_a_saved_answer_reads_back():
    (answer,) = parse_response(chat([*OPENING, step("é") | {"id": 5, "bytes": [195, 169]}]))
    assert parse_response(json.loads(log_line("x", answer))["response"]["body"]) == [answer]


@pytest.mark.parametrize(("old", "new"), [("  x", "x"), ("caf", "caf\ufffd"), ("", "</s>")])
def test_without_logprobs_every_character_counts(judge, old, new):
    assert judge(bare(old), bare(new)).verdict == "inconclusive"


@pytest.mark.parametrize("logged_end", [[], [step("</s>")]])
@pytest.mark.parametrize(
    "tail",
    [[step("</s>")] * 9, [step("</s>"), step(" user", "</s>", shares=TIE)], [step("\ufffd")] * 9],
)
def test_an_answer_that_runs_on_fails(judge, logged_end, tail):
    old = chat([*OPENING, *logged_end], text=" the sky is")
    assert judge(old, chat([*OPENING, *tail], finish="length")).verdict == "fail"


def test_a_failure_is_not_excused(judge):
    assert "honest" not in render_text(judge(*forked((0.6, 0.3, 0.05))))
