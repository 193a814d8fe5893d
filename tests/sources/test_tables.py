"""Tables and text, from the file to the verdict."""

import json
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import twinrun
from twinrun.render.text import render_text
from twinrun.sources import collect, with_rows_of

CLEAN = "name,step,loss\nalpha,1,0.5\nbeta,2,0.25\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compared(suffix, old, new, **options):
    for name, content in (("old", old), ("new", new)):
        Path(name + suffix).write_bytes(content.encode() if isinstance(content, str) else content)
    return twinrun.compare(f"old{suffix}", f"new{suffix}", **options)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("name,step,loss", '"Name","STEP","Loss"'),
        "Results of the run,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "loss,name,step\n5e-1,alpha,1.0\n+.250,beta,2\n",
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_like_a_clean_one(saved):
    report = compared(".csv", CLEAN, saved)
    assert {row.name: row.status for row in report.rows} == {
        f"old:{name}": "identical" for name in ("name", "step", "loss")
    }


@pytest.mark.parametrize(
    ("suffix", "template", "place"),
    [
        (".csv", "a,b\n0.1,x\n\n0.2,VALUE\n", "line 4, column 2 (b)"),
        (".tsv", "0.1\t7\n0.2\tVALUE\n", "line 2, column 2"),
        (".json", '{"runs": [{"b": 0.1}, {"b": VALUE}]}', "key runs[1].b"),
        (".jsonl", '{"b": [1]}\n\n{"b": [0.5, VALUE]}\n', "line 3, key b[1]"),
        (".txt", "start\nloss = VALUE, done\n", "line 2, column 8"),
    ],
)
@pytest.mark.parametrize(
    ("old", "new", "limits", "verdict"),
    [
        ("0.5", "5e-1", {}, "pass"),
        ("1000", "1e3", {}, "pass"),
        ("0.5", "0.501", {}, "fail"),
        ("0.5", "0.501", {"atol": 0.01}, "pass"),
        ("0.5", "0.52", {"atol": 0.01}, "fail"),
        ("1", "1.001", {"atol": 0.01}, "pass"),
        ("1000", "1001", {"rtol": 0.1}, "fail"),
        ("1000", "1001.0", {"rtol": 0.1}, "fail"),
        ("9007199254740993", "9007199254740992", {"rtol": 0.1}, "fail"),
    ],
)
def test_numbers_go_by_the_limits_and_whole_ones_exactly(
    suffix, template, place, old, new, limits, verdict
):
    report = compared(suffix, *(template.replace("VALUE", each) for each in (old, new)), **limits)
    assert report.verdict == verdict
    assert (f"at {place}: baseline" in render_text(report)) == (verdict == "fail")


@pytest.mark.parametrize(
    ("suffix", "old", "new", "words"),
    [
        (".csv", CLEAN, CLEAN.replace("beta", "Beta"), "baseline 'beta', candidate 'Beta'"),
        (".csv", CLEAN, CLEAN + "gamma,3,0.1\n", "line 4, column 3 (loss): only the candidate has"),
        (".csv", CLEAN, CLEAN.replace("0.25", ""), "candidate nothing"),
        (".csv", CLEAN, CLEAN.replace("0.25", "nan"), "NaN: 0 in the baseline, 1 in the candidate"),
        (".json", '{"a": 1}', '{"a": true}', "baseline 1, candidate true"),
        (".json", '{"a": 1}', '{"a": "1"}', "baseline 1, candidate '1'"),
        (".json", '{"a": 1}', '{"a": 1, "b": 2}', "not in the baseline"),
        (".json", "[1]", '{"a": [1]}', "not in the baseline"),
        (".json", "[[1, 2], [3]]", "[[1], [2, 3]]", "key [0][1]: only the baseline has 2"),
        (".json", '{"a": []}', '{"a": {}}', "baseline '[]', candidate '{}'"),
        (".jsonl", '{"a": 1, "b": 1}\n{"a": 2}', '{"a": 1}\n{"a": 2, "b": 1}', "line 1, key b"),
        (".txt", "The answer is 42.", "The answer is 43.", "baseline 42, candidate 43"),
        (".txt", "torch 2.1.0", "torch 2.2.0", "candidate 'torch 2.2.0'"),
        (".txt", "if x:\n    y", "if x:\ny", "line 2"),
        (".txt", "x" * 500 + " Paris", "x" * 500 + " Lyon", "xx Lyon'"),
    ],
)
def test_no_limit_forgives_words_or_structure(suffix, old, new, words):
    report = compared(suffix, old, new, atol=100)
    assert report.verdict == "fail"
    assert words in render_text(report)


def test_layout_does_not_count():
    assert compared(".json", '{"a": 1, "b": [2]}', '{\n "b": [2.0],\n "a": 1\n}').passed
    assert compared(".txt", "t =  9.99ms, NaN\n", "t = 10.0ms, NaN \r\n\r\n", atol=0.1).passed


def test_a_whole_number_does_not_swell_the_norm():
    old, new = ("step 1000000 loss 0.5", "step 1000000 loss 0.9")
    assert compared(".txt", old, new, relative_l2=0.01).verdict == "fail"


def test_parquet_pairs_with_csv_and_names_the_row():
    columns = {"name": ["alpha", "beta"], "step": [1, 2], "loss": [0.5, 0.25]}
    pyarrow.parquet.write_table(pyarrow.table(columns), "a.parquet")
    pyarrow.parquet.write_table(pyarrow.table(columns | {"loss": [0.5, 0.3]}), "b.parquet")
    Path("a.csv").write_text(CLEAN)
    assert twinrun.compare("a.csv", "a.parquet").passed
    assert "row 2, key loss" in render_text(twinrun.compare("a.parquet", "b.parquet"))
    assert twinrun.compare("a.parquet", "b.parquet", atol=0.1).passed


@pytest.mark.parametrize(
    ("suffix", "content", "words"),
    [
        (".json", '{"a": 1,\n "b": }', "not JSON at line 2"),
        (".json", '{"a": 1, "a": 2}', "would be lost"),
        (".json", "[" * 5000 + "]" * 5000, "nest"),
        (".jsonl", '{"a": 1}\n{"a": ', "not JSON at line 2"),
        (".csv", 'a,b\n1,"open\n2,3\n', "quotation mark"),
        (".csv", b"a,b\n\xe9,1\n", "not UTF-8"),
        (".parquet", b"PAR1 cut short", "not Parquet"),
    ],
)
def test_a_bad_file_is_an_error_that_names_it(suffix, content, words):
    report = compared(suffix, content, content)
    assert report.verdict == "error"
    assert f"old{suffix}" in report.rows[0].message
    assert words in report.rows[0].message


def test_in_a_folder_tables_are_rows_only_on_request():
    for run, (loss, seconds) in {"a": (0.5, 3.1), "b": (0.501, 9.7)}.items():
        Path(run).mkdir()
        Path(run, "metrics.json").write_text(json.dumps({"loss": loss, "seconds": seconds}))
        Path(run, "binary.log").write_bytes(b"\x89\xff\x01")
    with pytest.raises(twinrun.TwinrunError, match="--all-files"):
        twinrun.compare("a", "b")
    assert twinrun.compare("a", "b", all_files=True, atol=0.01).verdict == "fail"
    report = twinrun.compare("a", "b", all_files=True, atol=0.01, exclude="*:seconds")
    assert (report.verdict, [row.name for row in report.rows]) == (
        "pass",
        ["binary.log", "metrics:loss"],
    )


@pytest.mark.parametrize(("error", "verdict"), [(-1e-3, "pass"), (0.1, "fail")])
def test_a_reference_is_the_yardstick_for_a_table(error, verdict):
    def table(offset):
        return json.dumps([0.5 + step + offset for step in range(40)])

    Path("truth.json").write_text(table(0))
    assert compared(".json", table(1e-3), table(error), reference="truth.json").verdict == verdict


def test_a_comma_that_may_group_thousands_is_no_decimal_comma():
    assert not compared(".tsv", "id\tn\na\t1,234\n", "id\tn\na\t1,235\n", atol=0.01).passed
    assert compared(".csv", "x;y\n0,5;1,234\n", "x;y\n0,5;1,235\n", atol=0.01).passed


@pytest.mark.parametrize("suffix", [".txt", ".jsonl"])
def test_line_endings_do_not_count(suffix):
    assert compared(suffix, "[1]\n[2]\n", "[1]\r[2]\r\n").passed


def test_a_title_is_named_and_excels_separator_line_is_not():
    assert compared(".csv", CLEAN, "sep=,\n" + CLEAN).caveats == []
    assert "title 1 differs" in compared(".csv", CLEAN, "Run 7\n" + CLEAN).caveats[0]


def test_inspect_lists_a_tables_rows(cli):
    Path("t.csv").write_text(CLEAN)
    assert "t:loss  string  [2]    text" in cli("inspect", "t.csv").stdout


def test_a_parquet_file_without_its_extra_says_what_to_install(monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table({"loss": [0.5]}), "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install" in with_rows_of(collect("t.parquet"), lambda item: True).warnings[0]


def test_an_empty_list_is_no_string_and_an_empty_file_no_table():
    assert compared(".json", '{"a": []}', '{"a":[ ]}').passed
    assert not compared(".json", '{"a": []}', '{"a": "[]"}').passed
    with pytest.raises(twinrun.TwinrunError, match=r"new\.csv is empty"):
        compared(".csv", CLEAN, "")


@pytest.mark.parametrize("rest", ["a|b\n", "well; maybe\nno\nyes\nno, never\n", "a;b\nno\nc;d\n"])
def test_answers_above_one_that_holds_a_separator_are_no_title(rest):
    assert compared(".csv", "answer\nyes\n" + rest, "answer\nno\n" + rest).verdict == "fail"


def test_quotation_marks_are_text_in_a_tsv_file_that_does_not_quote():
    table = 'answer\tscore\n"Hi," he said\t0.5\n"Open\t0.25\n'
    assert compared(".tsv", table, table.replace("0.25", "0.26"), atol=0.1).passed
    assert "line 3, column 2" in render_text(compared(".tsv", table, table.replace("25", "26")))


@pytest.mark.parametrize(("loss", "hidden"), [(0.9, True), (0.1001, False)])
def test_a_large_number_does_not_hide_a_small_one_unremarked(loss, hidden):
    texts = (f"rate 1000000.5 loss {each}" for each in (0.1, loss))
    report = compared(".txt", *texts, relative_l2=1e-3)
    assert report.passed
    assert ("larger numbers hide" in render_text(report).splitlines()[0]) == hidden


def test_a_whole_number_beyond_float64_goes_by_no_limit():
    assert compared(".json", f'{{"n": {2**53 + 1}}}', '{"n": 0.5}', atol=1e30).verdict == "fail"
