import json
import os
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import twinrun
from tests.report.schema import SCHEMA_FILE, current_schema
from twinrun.cli.rendering import render
from twinrun.report.document import read_report, strict_json
from twinrun.report.verdict import gravest

SCHEMA = json.loads(SCHEMA_FILE.read_text())
VERDICT = r"\b(?:PASS|FAIL|ERROR|INCONCLUSIVE)\b"
SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("report-*.json"))


def contains(whole, part):
    """Later releases may add fields, but never lose or change a stored one."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_the_shipped_schema_is_current():
    assert json.loads(strict_json(current_schema())) == SCHEMA, "run python -m tests.report.schema"


def test_every_command_has_a_stored_sample():
    commands = {read_report(path).command for path in SAMPLES}
    assert commands == {"compare", "engine", "repeat", "bisect", "trace"}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_report_opens_whole(path):
    stored, report = json.loads(path.read_text()), read_report(path)
    assert contains(json.loads(strict_json(report)), stored)
    jsonschema.validate(stored, SCHEMA)
    word = stored["verdict"].upper()
    assert render(report, "text").startswith(f"{word}  ")
    assert re.findall(VERDICT, render(report, "markdown").partition("\n")[0])[:1] == [word]
    title = re.search("<title>(.*?)</title>", render(report, "html"))[1]
    assert re.findall(VERDICT, title.upper())[:1] == [word]


def test_figures_that_are_not_finite_are_null(tmp_path):
    baseline = {"zero": np.zeros(1), "nan": np.array([np.nan]), "vast": np.array([-1e308])}
    candidate = {"zero": np.ones(1), "nan": np.array([np.inf]), "vast": np.array([1e308])}
    rule = {"atol": 0, "max_abs": 1, "relative_l2": 1, "psnr_min": 1, "cosine_min": 1}
    report = twinrun.compare(baseline, candidate, contract={"rule": [rule]})
    (tmp_path / "r.json").write_bytes(strict_json(report))
    jsonschema.validate(json.loads(strict_json(report), parse_constant=pytest.fail), SCHEMA)
    assert render(read_report(tmp_path / "r.json"), "text") == render(report, "text")


def test_a_file_name_that_is_not_utf8_survives(tmp_path):
    np.save(tmp_path / os.fsdecode(b"caf\xe9.npy"), np.ones(1))
    assert len(json.loads(strict_json(twinrun.compare(tmp_path, tmp_path)))["rows"]) == 1


def test_the_verdict_comes_from_the_findings(tmp_path):
    document = json.loads(strict_json(twinrun.compare(np.zeros(1), np.ones(1))))
    (tmp_path / "r.json").write_text(json.dumps(document | {"verdict": "pass"}))
    assert not read_report(tmp_path / "r.json")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [('{"schema_version": 2}', "Upgrade"), ("{}", "not a twinrun report"), ("", "not a twinrun")],
)
def test_other_files_are_refused(tmp_path, text, complaint):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(twinrun.TwinrunError, match=complaint):
        read_report(tmp_path / "r.json")


def test_the_gravest_verdict_stands():
    assert gravest(["pass", "inconclusive", "error", "fail"]) == "fail"
    assert gravest(["pass", "inconclusive", "error"]) == "error"
    assert gravest(["pass", "inconclusive"]) == gravest([None]) == gravest([]) == "inconclusive"
    assert gravest(["pass", None]) == "pass"


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda rows: rows[1:], "no longer holds what failed"),
        (lambda rows: rows[:1], "summary does not count"),
        (lambda rows: [rows[0] | {"rule": 7}, rows[1]], "names rule 7"),
        (lambda rows: [rows[0] | {"rule": -1}, rows[1]], "names rule -1"),
    ],
)
def test_a_report_that_was_cut_or_edited_is_refused(tmp_path, edit, complaint):
    document = json.loads(strict_json(twinrun.compare({"a": 0, "b": 0}, {"a": 1, "b": 0})))
    (tmp_path / "r.json").write_text(json.dumps(document | {"rows": edit(document["rows"])}))
    with pytest.raises(twinrun.TwinrunError, match=complaint):
        read_report(tmp_path / "r.json")
