"""A saved report that was edited, or is sent to the wrong kind of file."""

import json

import pytest

from tests.render import reports
from twinrun.report.document import strict_json


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return json.loads(strict_json(reports.forked()))


@pytest.mark.parametrize("damage", [{"rule": 7}, {"judge": None}, None])
def test_a_damaged_report_is_refused_by_name(cli, tmp_path, saved, damage):
    rows = [row | damage for row in saved["rows"] if damage]
    (tmp_path / "edited.json").write_text(json.dumps(saved | {"rows": rows}))
    result = cli("show", "edited.json")
    assert (result.returncode, result.stdout) == (2, "")
    assert "edited.json" in result.stderr


def test_plain_text_under_the_name_of_a_page_is_pointed_out(cli, tmp_path, saved):
    (tmp_path / "report.json").write_text(json.dumps(saved))
    assert "--format html" in cli("show", "report.json", "-o", "page.HTML").stderr
    assert (tmp_path / "page.HTML").read_text().startswith("FAIL")
