import json
from pathlib import Path

import pytest

from twinrun.base.errors import TwinrunError
from twinrun.checks.bisect.plans import load_plan
from twinrun.checks.bisect.request import known_launches
from twinrun.contract import Criteria, make_criteria
from twinrun.launching.options import LaunchOptions

SAMPLE = Path(__file__).parents[2] / "samples/plan-v1.toml"
COMMAND = 'command = ["run", "{mode}"]\nvars = { mode = "a" }\n'


def load(path, text=None, criteria=None, **options):
    if text is not None:
        path.write_text(text)
    return load_plan(path, criteria or Criteria(), LaunchOptions(**options))


def test_a_stored_plan_opens():
    plan = load(SAMPLE)
    assert (plan.options.timeout, plan.options.collect) == (5400, (SAMPLE.parent / "results",))
    commands = known_launches(plan)["careful: eager, one-worker, seed"]
    assert len(commands) == 4
    assert " ".join(commands[3]) == (
        "env DATA=small PREFETCH=0 queue --note careful_r3 -- "
        "python run.py --epochs 2 --mode eager --workers 1"
    )


def test_options_beside_the_plan_take_the_place_of_its_own():
    options = load(SAMPLE, timeout=60, env={"EXTRA": "1"}).options
    assert (options.timeout, options.env) == (60, {"DATA": "small", "EXTRA": "1"})


def test_paths_start_at_the_plan_or_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "limits.toml").write_text("[[rule]]\natol = 0.5")
    (tmp_path / "plans").mkdir()
    for contract in ("../limits.toml", "~/limits.toml"):
        text = json.dumps({"command": ["~/run"], "contract": contract})
        plan = load(tmp_path / "plans/plan.json", text)
        assert (plan.criteria.contract.rules[0].atol, plan.command) == (0.5, (f"{tmp_path}/run",))


def test_a_yaml_plans_words_reach_the_job_as_typed(tmp_path):
    text = """
command: [run, 0010, 1.10, yes, 1e-3, 12:30, "{n}"]
vars: {n: 0x10}
env: {STEP: 0100}
launches: 2
controls: {mine: {args: [1_000]}}
"""
    plan = load(tmp_path / "plan.yaml", text)
    assert plan.command == ("run", "0010", "1.10", "yes", "1e-3", "12:30", "{n}")
    assert (plan.vars, plan.options.env) == ({"n": "0x10"}, {"STEP": "0100"})
    assert (plan.own[0].args, plan.launches) == (("1_000",), 2)


def test_a_plan_can_pin_its_contract(tmp_path):
    digest = make_criteria(atol=0.5).contract.sha256
    text = f'{COMMAND}contract = "limits.toml"\ncontract_sha256 = "{digest}"'
    (tmp_path / "limits.toml").write_text("[[rule]]\natol = 0.5  # Comments do not count.")
    assert load(tmp_path / "plan.toml", text).criteria.contract.sha256 == digest
    with pytest.raises(TwinrunError, match="other limits were given too"):
        load(tmp_path / "plan.toml", criteria=make_criteria(atol=1))
    (tmp_path / "limits.toml").write_text("[[rule]]\natol = 0.6")
    with pytest.raises(TwinrunError, match="not the one in contract_sha256"):
        load(tmp_path / "plan.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "command"),
        ("command = []", "no command"),
        ('command = "python run.py"', "line 1"),
        ('command = ["run", 1.10]', "line 1"),
        ("version = 2\nnews = 1", "format version 2"),
        (COMMAND + "launches = 1", "line 3"),
        (COMMAND + "lanches = 2", "Did you mean 'launches'"),
        (COMMAND + 'timeout = "soon"', "not a time limit"),
        (COMMAND + 'contract = "gone.toml"', "cannot read the contract"),
        (COMMAND + 'outputs = "../x"', "inside {out}"),
        (COMMAND + 'manifest = { status = "ok" }', "no path"),
        (COMMAND + "[controls]\nidle = {}", "changes nothing"),
        (COMMAND + '[controls]\nx = { env = { "A=B" = "c" } }', "KEY=VALUE"),
        (COMMAND + '[controls]\nx = { vars = { mod = "b" } }', "Did you mean 'mode'"),
        (COMMAND + '[controls]\nx = { arg = ["b"] }', "Did you mean 'args'"),
        ('command = ["run"]\nvars = { mode = "a" }', "'mode' is not used"),
        ('command = ["{out}"]\nvars = { out = "a" }', "fills {out} itself"),
        (COMMAND + '[[stage]]\nname = "A"\ncontrols = ["sed"]', "stage A.*Did you mean 'seed'"),
        (COMMAND + '[[stage]]\nname = "A"\n[[stage]]\nname = "A"', "two stages are named A"),
    ],
)
def test_a_faulty_plan_is_named_with_its_fault(tmp_path, text, message):
    with pytest.raises(TwinrunError, match=rf"plan\.toml.*{message}"):
        load(tmp_path / "plan.toml", text)
