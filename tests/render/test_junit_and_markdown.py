from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import twinrun
from tests.render import reports
from twinrun.contract import Criteria
from twinrun.render.junit import render_junit
from twinrun.render.markdown import render_markdown
from twinrun.report.document import amend, new_report
from twinrun.report.stages import Stage

UNGATED = {"rule": [{"match": "b", "gate": False}]}
PAIR = {"a": np.zeros(2), "b": np.zeros(2)}


def cured():
    stages = [
        Stage(name=name, controls=[], repeatable=name == "seed", distinct=2, runs=[])
        for name in ("plain", "seed")
    ]
    return new_report("bisect", Criteria(), stages=stages, status="repeatable_stage_found")


@pytest.mark.parametrize(
    ("make", "verdict"),
    [
        (lambda: twinrun.compare(PAIR, PAIR, contract=UNGATED), "pass"),
        (cured, "pass"),
        (lambda: twinrun.compare(PAIR, {"a": np.zeros(2)}), "fail"),
        (reports.engine, "fail"),
        (lambda: twinrun.compare(PAIR, PAIR, contract=UNGATED, include="b"), "inconclusive"),
        (lambda: amend(twinrun.compare(PAIR, PAIR), errors=["stopped"]), "error"),
        (lambda: new_report("trace", Criteria(), errors=["no such file"]), "error"),
        (reports.crash, "error"),
    ],
)
def test_junit_is_green_only_for_a_pass(make, verdict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = make()
    assert report.verdict == verdict
    suite = ElementTree.fromstring(render_junit(report).encode()).find("testsuite")
    counts = {tag: len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error")}
    assert counts == {tag: int(suite.get(f"{tag}s")) for tag in counts}
    assert any(counts.values()) == (verdict != "pass")
    markdown = render_markdown(report)
    assert verdict.upper() in markdown.splitlines()[0]
    assert ("✅" in markdown) == (verdict == "pass")


def test_junit_has_a_case_for_each_row():
    root = ElementTree.fromstring(render_junit(reports.hostile()).encode())
    assert [case.get("name") for case in root.iter("testcase")] == ["verdict", reports.SPELLED]
    assert root.findall(".//failure")[1].get("message").startswith("not equal: max_abs 1")


def test_an_engine_check_says_why_it_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = ElementTree.fromstring(render_junit(reports.engine()).encode())
    assert "lost" in root.find(".//testcase[@name='batch']/failure").text


def test_markdown_lists_an_unjudged_row_only_if_it_differs():
    assert "not identical" not in render_markdown(twinrun.compare(PAIR, PAIR, contract=UNGATED))
    report = twinrun.compare(PAIR, PAIR | {"b": np.ones(2)}, contract=UNGATED)
    assert "| `b` | not judged | 1 |" in render_markdown(report)


@given(st.lists(st.sampled_from([*"`*_|<>[]()\\\n #~&!\x00\ud800a1", "```", reports.HOSTILE])))
def test_no_name_becomes_markup(pieces):
    name = "".join(pieces)
    report = reports.hostile()
    report = amend(report, rows=[amend(report.rows[0], name=name or "x")], baseline=name)
    assert len(ElementTree.fromstring(render_junit(report).encode()).findall(".//testcase")) == 2
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(render_markdown(report))
    kinds = [token.type for token in tokens]
    assert [kinds.count(kind) for kind in ("fence", "html_block", "td_open")] == [1, 2, 5]
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline"}
    assert not any("@" in child.content for child in inline if child.type == "text")


def test_markdown_fits_in_a_comment():
    names = [f"{'long' * 500}{number}" for number in range(200)]
    sides = ({name: np.full(2, value) for name in names} for value in (0.0, 1.0))
    text = render_markdown(twinrun.compare(*sides))
    assert len(text) < 65_536
    assert "200 rows are not identical; the worst" in text
