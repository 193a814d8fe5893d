import hashlib
import json
import os
import pickle
import pty
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

CLASSIC_CONTRACT = {
    "latent": {"atol": 0.03, "rtol": 0.03, "relative_l2_max": 0.01},
    "pixels_normalized_minus1_plus1": {"max_abs": 0.03, "rmse": 0.01},
    "scope": "Saved chunks",
}


@pytest.fixture(autouse=True)
def runs(tmp_path):
    for run, shift in (("old", 0), ("same", 0), ("near", 1)):
        (tmp_path / run).mkdir()
        for name in ("latent_00", "steady_latent_01"):
            torch.save(torch.ones(2, 3) + shift / 1024, tmp_path / run / f"{name}.pt")
        torch.save(torch.full((4,), 9 + shift, dtype=torch.uint8), tmp_path / run / "pixels_00.pt")
    (tmp_path / "empty").mkdir()
    (tmp_path / "classic.json").write_text(json.dumps(CLASSIC_CONTRACT))


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ("old same", 0, "PASS  3 tensors identical"),
        ("old near", 1, "FAIL  3 of 3 tensors differ"),
        ("old near --contract classic.json", 0, "PASS  3 tensors within the contract"),
        ("old near --atol 0.01 --exclude pixels*", 0, "left out"),
        ("old old", 0, "warning: old is compared with itself"),
        ("old empty", 2, "the candidate empty holds no tensors"),
        ("old nowhere", 2, "nowhere"),
        ("old same --contract nowhere.toml", 2, "cannot read the contract nowhere.toml"),
        ("old same --atol -1", 2, "atol"),
        ("old same --json old/latent_00.pt", 2, "not replaced"),
        ("old same --contract classic.json --json classic.json", 2, "not replaced"),
    ],
)
def test_exit_codes(cli, arguments, code, said):
    result = cli("compare", *arguments.split())
    assert result.returncode == code
    assert said in result.stdout + result.stderr


def test_one_unreadable_file_leaves_the_others_compared(cli, tmp_path):
    for run in ("same", "near"):
        (tmp_path / run / "pixels_00.pt").write_bytes(b"")
    result = cli("compare", "old", "same", "--json", "-")
    assert result.returncode == 2
    assert [row["status"] for row in json.loads(result.stdout)["rows"]].count("identical") == 2
    assert cli("compare", "old", "near").returncode == 1


def test_an_error_does_not_leave_an_earlier_pass_behind(cli, tmp_path):
    cli("compare", "old", "same", "--json", "r.json")
    cli("compare", "old", "nowhere", "--json", "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"
    assert "nowhere" in cli("show", "r.json").stdout


def test_a_killed_run_does_not_leave_an_earlier_pass_behind(cli, tmp_path):
    reports = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html"]
    cli("compare", "old", "same", *reports)
    os.mkfifo(tmp_path / "slow.toml")
    command = [sys.executable, "-m", "twinrun", "compare", "old", "same", "--contract", "slow.toml"]
    process = subprocess.Popen([*command, *reports], cwd=tmp_path)
    with (tmp_path / "slow.toml").open("w"):  # Returns once twinrun is reading its contract.
        process.kill()
        process.wait()
    for name in reports[1::2]:
        assert "did not finish" in (tmp_path / name).read_text()


def test_an_error_report_never_replaces_a_file_of_the_users(cli, tmp_path):
    (tmp_path / "plan.toml").write_text('contract = "classic.json"\ncomand = ["true"]')
    assert cli("bisect", "--plan", "plan.toml", "--json", "classic.json").returncode == 2
    assert json.loads((tmp_path / "classic.json").read_text()) == CLASSIC_CONTRACT


def test_show_needs_only_the_report(cli, tmp_path):
    np.save(tmp_path / "old/zero.npy", np.zeros(2))
    np.save(tmp_path / "near/zero.npy", np.ones(2))
    np.save(tmp_path / "old/odd.npy", np.array([np.nan, np.inf]))
    np.save(tmp_path / "near/odd.npy", np.ones(2))
    printed = cli("compare", "old", "near", "--relative-l2", "1e-9", "--json", "r.json").stdout
    json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    (tmp_path / "old").rename(tmp_path / "moved")
    shown = cli("show", "r.json")
    assert (shown.returncode, shown.stdout) == (0, printed)


def test_classic_layout(cli, tmp_path):
    cli("compare", "old", "near", "--contract", "classic.json", "--json", "r.json")
    classic = json.loads(cli("show", "r.json", "--format", "classic").stdout)
    old, near = "old/steady_latent_01.pt", "near/steady_latent_01.pt"
    assert classic.pop("rows")[-1] == {
        "kind": "latent",
        "sample_phase": "steady",
        "chunk": 1,
        "baseline": old,
        "candidate": near,
        "baseline_shape": [2, 3],
        "candidate_shape": [2, 3],
        "baseline_dtype": "torch.float32",
        "candidate_dtype": "torch.float32",
        "baseline_sha256": hashlib.sha256((tmp_path / old).read_bytes()).hexdigest(),
        "candidate_sha256": hashlib.sha256((tmp_path / near).read_bytes()).hexdigest(),
        "exact_equal": False,
        "status": "compared",
        "finite": True,
        "max_abs": 2**-10,
        "rmse": 2**-10,
        "relative_l2": 2**-10,
        "passed": True,
    }
    assert classic == {
        "contract": CLASSIC_CONTRACT,
        "baseline": "old",
        "candidate": "near",
        "include_steady": True,
        "all_saved_chunks_passed": True,
    }


def test_inspect(cli, tmp_path):
    np.save(tmp_path / "old/odd.npy", np.array([np.nan, -2, 5, np.inf]))
    lines = [" ".join(line.split()) for line in cli("inspect", "old").stdout.splitlines()]
    assert lines[2:4] == [
        "odd float64 [4] -2 to 5, 1 NaN, 1 infinite",
        "pixels_00 uint8 [4] 9 to 9",
    ]


def test_a_closed_pipe_keeps_the_exit_code(cli):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"capture_output": False, "stdout": writer, "stderr": subprocess.PIPE}
    result = cli("compare", "old", "same", **streams)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_only_on_a_terminal_that_wants_it(cli, no_color, coloured):
    screen, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    cli("compare", "old", "same", capture_output=False, stdout=terminal, env=environment)
    assert (b"\x1b[" in os.read(screen, 4096)) == coloured
    os.close(screen)
    os.close(terminal)


def test_comparing_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "twinrun", "compare", "old", "near"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    packages = {line.split("|")[-1].strip().split(".")[0] for line in imports.splitlines()}
    assert "numpy" in packages
    assert not packages & {"torch", "scipy", "rich", "jinja2", "PIL", "yaml"}


def test_a_report_replaces_an_earlier_report_in_a_run_but_not_its_text_files(cli, tmp_path):
    (tmp_path / "old/outputs.json").write_text('{"lst": []}')
    result = cli("compare", "old", "same", "--json", "old/outputs.json")
    assert (result.returncode, "is part of an input" in result.stderr) == (2, True)
    assert (tmp_path / "old/outputs.json").read_text() == '{"lst": []}'
    reports = [f"--{form}=same/report.{form}" for form in ("json", "junit", "html")]
    assert [cli("compare", "old", "same", *reports).returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_report_sent_to_a_stream_is_appended_to_its_log(cli, tmp_path, stream):
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        streams = {"capture_output": False, "stdout": subprocess.PIPE, stream: log}
        cli("compare", "old", "same", "--json", f"/dev/{stream}", **streams)
    earlier, report = (tmp_path / "log").read_text().split("\n", 1)
    assert (earlier, json.loads(report)["verdict"]) == ("earlier", "pass")


def test_a_stdout_that_cannot_be_written_does_not_cost_the_report(cli, tmp_path):
    with open(os.devnull) as read_only:
        streams = {"capture_output": False, "stdout": read_only, "stderr": subprocess.PIPE}
        result = cli("compare", "old", "near", "--json", "r.json", **streams)
    assert result.returncode == 1
    assert len(json.loads((tmp_path / "r.json").read_text())["rows"]) == 3


LOGITS = np.random.default_rng(0).standard_normal((4, 50))


@pytest.mark.parametrize(
    ("new", "added", "code"),
    [
        ({"logits": LOGITS, "it's": 2}, "--exclude", 0),
        ({"logits": LOGITS.astype("f4"), "it's": 1}, "--allow-dtype-change", 0),
        ({"logits": LOGITS + 1, "it's": 1}, "--judge", 0),
        ({"logits": LOGITS[:3], "it's": 1}, "--html", 1),
        ({"logits": LOGITS, "it's": 1, "more": LOGITS[0]}, "inspect", 0),
    ],
)
def test_a_failure_ends_with_a_command_that_pastes(cli, tmp_path, new, added, code):
    for name, values in (("a 1.pkl", {"logits": LOGITS, "it's": 1}), ("b.pkl", new)):
        (tmp_path / name).write_bytes(pickle.dumps(values))
    failed = cli("compare", "a 1.pkl", "b.pkl", "--atol", "1e-3")
    program, *words = shlex.split(failed.stdout.splitlines()[-1])
    assert (failed.returncode, program) == (1, "twinrun")
    assert added in words
    assert cli(*words).returncode == code


def test_a_suggested_map_takes_over_the_limits_and_the_renames(cli, tmp_path):
    np.savez(tmp_path / "a.npz", up=LOGITS, bias=LOGITS[0])
    np.savez(tmp_path / "b.npz", up=LOGITS.T + 1e-4, b=LOGITS[0])
    failed = cli("compare", "a.npz", "b.npz", "--atol", "1e-3", "--rename", "b:b", "b:bias")
    _, toml = failed.stdout.split("Save as twinrun-contract.toml:")
    toml, command = toml.split("Then run:")
    (tmp_path / "twinrun-contract.toml").write_text(toml)
    assert cli(*shlex.split(command)[1:]).stdout.startswith("PASS  2 tensors within")


def test_the_command_to_paste_is_the_same_in_every_process(tmp_path):
    command = [sys.executable, "-m", "twinrun", "compare", "old", "near", "--json=-"]
    limits = ["--atol", "1.0", "--rtol", "1.0", "--max-abs", "1.0", "--rmse", "1.0"]
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        report = subprocess.check_output([*command, *limits], cwd=tmp_path, env=env)
        assert json.loads(report)["command_line"][4:] == limits
