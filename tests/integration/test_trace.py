"""Whole launches of real torch scripts."""

import json
import subprocess
import sys
import tomllib
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

import twinrun
from twinrun.render.text import render_text

JOBS = Path(__file__).with_name("trace_jobs")
WORKLOADS = Path(__file__).parents[1] / "workloads"
ANSWERS = tomllib.loads((WORKLOADS / "answers.toml").read_text())
TORCH_WORKLOADS = [n for n in ANSWERS if "import torch" in (WORKLOADS / f"{n}.py").read_text()]


def trace(folder, script, *arguments, **options):
    return twinrun.trace([sys.executable, script, *arguments], dir=folder / "runs", **options)


def line_of(script, comment):
    lines = enumerate(script.read_text().splitlines(), 1)
    return next(number for number, text in lines if text.endswith(f"# {comment}"))


@pytest.mark.parametrize("name", TORCH_WORKLOADS)
def test_each_workload_gets_its_known_answer(tmp_path, name):
    script, answer = WORKLOADS / f"{name}.py", ANSWERS[name]
    launches = 2 if answer["repeatable"] else 8
    report = trace(tmp_path, script, "--output", "{out}", launches=launches)
    found = report.first_divergence
    if answer["repeatable"]:
        assert (report.verdict, found) == ("pass", None)
        return
    first = answer["first"]
    assert (report.verdict, report.trace.partial) == ("fail", [])
    assert (found.file, found.cause) == (str(script), first["cause"])
    if "op" in first:
        assert (found.op, found.line) == (first["op"], first["line"])
    else:
        assert found.line in (first["line"], first["line"] + 1)  # The loop, or its body.


def test_an_interpreter_with_torch_alone_is_traced(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = tmp_path.glob("bare/lib/*/site-packages")
    for name in ("torch", "torchgen", "typing_extensions"):
        origin = Path(find_spec(name).origin)
        source = origin.parent if origin.stem == "__init__" else origin
        (packages / source.name).symlink_to(source)
    command = [tmp_path / "bare/bin/python", WORKLOADS / "classify.py", "--output", "{out}"]
    report = twinrun.trace(command, dir=tmp_path / "runs")
    assert report.first_divergence.line == ANSWERS["classify"]["first"]["line"]
    assert (report.trace.partial, report.trace.not_traced) == ([], [])


def test_a_race_in_one_rank_is_traced_to_it_and_replayed(cli, tmp_path):
    script = JOBS / "two_ranks.py"
    options = ("-n", 8, "--save-op", "--json", "report.json")
    result = cli("trace", *options, "--", sys.executable, script, "{out}")
    report = json.loads((tmp_path / "report.json").read_text())
    found = report["first_divergence"]
    assert (result.returncode, found["cause"], found["rank"]) == (1, "race", 1)
    assert (found["op"], found["line"]) == ("aten.index_put", line_of(script, "races"))
    assert "on rank 1" in result.stdout.splitlines()[0]
    replay = [sys.executable, report["trace"]["replay"], "50"]
    replayed = subprocess.run(replay, capture_output=True, text=True, check=False)
    assert (replayed.returncode, "different results" in replayed.stdout) == (1, True)


def test_a_fault_deep_inside_distilgpt2_is_traced_to_its_module(tmp_path):
    script = JOBS / "planted_gpt2.py"
    found = trace(tmp_path, script, "{out}").first_divergence
    assert (found.cause, found.op) == ("race", "planted.gelu")
    assert (found.module, found.line) == ("transformer.h.3.mlp.act", line_of(script, "wavers"))


def test_a_compiled_region_stays_compiled_and_is_one_step(tmp_path):
    report = trace(tmp_path, JOBS / "compiled.py", "{out}", warm_caches=True)
    found = report.first_divergence
    assert (found.cause, found.op) == ("random", "compiled region")
    assert (report.trace.compiled_steps, report.trace.partial) == (2, [])


def test_a_printed_result_is_traced_to_a_shuffled_listing(tmp_path):
    script = JOBS / "listed_shards.py"
    report = trace(tmp_path, script, stdout=True, shuffle_listings=True)
    text = render_text(report)
    assert report.first_divergence.line == line_of(script, "enters")
    assert f"listed_shards.py:{line_of(script, 'lists')}" in text
    assert "twinrun repeat --control listing-order --stdout --shuffle-listings --" in text
