import json
import os
import shutil
import sys
from pathlib import Path

from tests.launching.jobs import Controller, held, job, launched, release

EXAMPLE = Path(__file__).parents[2] / "examples/plan"

QUEUE = '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done; shift; exec "$@"\n'
# Of the three changes in the example's second stage, only one matters to this job.
JOB = """
import json, os, sys, numpy
out = sys.argv[sys.argv.index("--output") + 1]
noise = 0 if "--deterministic" in sys.argv else numpy.random.rand(64)
os.mkdir(f"{out}/out")
numpy.save(f"{out}/out/latent_00.npy", numpy.ones(64) + noise)
numpy.save(f"{out}/out/pixels_00.npy", numpy.zeros(64, "uint8"))
json.dump({"status": "pilot_passed"}, open(f"{out}/manifest.json", "w"))
"""


def test_a_dry_run_prints_the_examples_commands_and_writes_nothing(cli, tmp_path):
    result = cli("bisect", "--plan", EXAMPLE / "plan.toml", "--dry-run", "--dir", "raw")
    commands = [line for line in result.stdout.splitlines() if not line.startswith("#")]
    assert (result.returncode, len(commands), list(tmp_path.iterdir())) == (0, 4, [])
    assert commands[3] == (
        "gpu run --gpus 4 --wait 12h --timeout 2h --note B_reduce_overhead_deterministic_r1 -- "
        "python scripts/run_execution_control_env_v1.py --source original --epochs 2 "
        "--profile-mode none --port '{port}' --output raw/B_reduce_overhead_deterministic/r1/out "
        "--compile-mode reduce-overhead --deterministic --set-env CUBLAS_WORKSPACE_CONFIG=:4096:8"
    )


def test_the_example_plan_names_the_one_change_that_matters(cli, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/run_execution_control_env_v1.py").write_text(JOB)
    (tmp_path / "gpu").write_text(QUEUE)
    (tmp_path / "gpu").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    arguments = ("--plan", EXAMPLE / "plan.toml", "--json", "report.json")
    result = cli("bisect", *arguments, env={**os.environ, "PATH": path})
    assert result.stdout.startswith("PASS  repeatable with deterministic; found in 10 launches\n")
    assert "--compile-mode default --deterministic\n" in result.stdout
    assert "the chance of luck is 25%" in result.stdout
    assert "resume with -n 6" in result.stdout

    classic = json.loads(cli("show", "report.json", "--format", "classic").stdout)
    first, second = classic["stages"][:2]
    assert " ".join(classic) == "status controller_pid started scope stages ended"
    assert " ".join(first) == "name runs comparison comparison_stdout repeatable"
    assert " ".join(first["runs"][0]) == (
        "output command started gpu_run_pid returncode ended manifest_status"
    )
    assert (classic["status"], first["repeatable"]) == ("repeatable_stage_found", False)
    assert second["runs"][1]["manifest_status"] == "pilot_passed"
    assert second["comparison_stdout"] == (
        '{"all_saved_chunks_passed": true, "compared": 2, "failed": 0}'
    )
    assert json.loads(Path(first["comparison"]).read_text())["summary"]["failed"] == 1


def test_a_report_does_not_replace_the_plans_contract(cli, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    result = cli("bisect", "--plan", "plan.toml", "--json", "contract.toml")
    assert (result.returncode, "is an input" in result.stderr) == (2, True)
    assert (tmp_path / "contract.toml").read_text() == (EXAMPLE / "contract.toml").read_text()


def test_a_search_that_was_killed_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = job("if name == 'confirm_hash-seed_r1': hold()\nsave(hash('x'))")
    with Controller("bisect", "--", *command):
        held("confirm_hash-seed_r1")
    finished = launched()[:-1]
    release()
    with Controller("bisect", "--", *command) as resumed:
        assert resumed.report()["minimal_controls"] == ["hash-seed"]
    assert [launched().count(name) for name in finished] == [1] * len(finished)
