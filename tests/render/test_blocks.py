"""A check is worded once, in blocks, and every format says it."""

from xml.etree import ElementTree

import numpy as np
import pytest

from tests.render import reports
from twinrun.cli.rendering import render
from twinrun.render import blocks
from twinrun.render.wording import compare
from twinrun.report.document import amend
from twinrun.report.trace import SourceLine


def every_kind(text):
    return [
        text("sentence"),
        blocks.Advice(text("advice")),
        blocks.More(text("more")),
        blocks.Subjects([blocks.Fact("subject", text("subject"))]),
        blocks.Facts([blocks.Fact(text("label"), [blocks.Paste([text("inner")])], "differs")]),
        blocks.Table([[text("cell")]], header=[text("header")]),
        blocks.Paste([text("paste")], text("title")),
        blocks.Log([text("log")], "log"),
        blocks.Excerpt("job.py", [SourceLine(7, text("source"))], 7),
        blocks.SideBySide(text("shared"), text("old"), text("new")),
        blocks.Section(text("section"), [text("body")], text("summary")),
        blocks.CheckResult("check", "fail", text("check")),
    ]


@pytest.mark.parametrize("form", ["text", "markdown", "html", "junit"])
def test_every_format_draws_every_block_as_text(form, monkeypatch):
    words = []
    details = every_kind(lambda word: words.append(f"Q{word}Q") or f"Q{word}Q <i>\x1b")
    monkeypatch.setattr(compare, "details", lambda report: details)
    drawn = render(amend(reports.hostile(), caveats=["QcaveatQ"]), form)
    if form == "html":
        drawn = drawn.partition("<footer>")[0]  # It repeats the text.
        assert "Q <i>" not in drawn
    assert [word for word in [*words, "QcaveatQ"] if word not in drawn] == []
    assert "\x1b" not in drawn
    if form == "junit":
        assert ElementTree.fromstring(drawn).find(".//testcase[@name='check']/failure") is not None


@pytest.mark.parametrize(
    ("word", "sentence"),
    [
        ("latent", "first differs at step 1; the error grows about 2x a step"),
        ("layer", "first differs at layer 1; the error grows about 2x a layer"),
        ("prompt", "first differs at sample 1; 4 of 5 differ"),
    ],
)
def test_a_series_is_counted_in_what_its_name_says(word, sentence, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {f"{word}_{n}": np.ones(2) for n in range(5)}
    after = {f"{word}_{n}": np.full(2, 1.0 + 2**n * (n > 0)) for n in range(5)}
    assert sentence in render(reports.compare_saved(before, after), "text")
