import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.recording import ReplayError
from twinrun.checks.locate.scripts.tapes import StoredTape
from twinrun.checks.locate.store import Spill, TensorStore
from twinrun.probe.layers import replay

JOB = """\
import sys
import numpy as np, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 32), torch.nn.Linear(32, 8)

    def forward(self, x):
        x = torch.nn.functional.leaky_relu(self.up(x), 0.1)
        return self.down(x)

torch.manual_seed(0)
net, x = Net().eval(), torch.randn(4, 16)
with torch.no_grad():
    np.save(sys.argv[1] + "/y.npy", net(x).float().numpy())
"""
WRITER = "import sys, numpy; numpy.save(sys.argv[1] + '/y.npy', numpy.ones(3))"


def command(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    return [sys.executable, path, "{out}"]


def test_a_bug_is_named_across_files_types_threads_and_a_warm_up_and_a_resume_launches_nothing(
    tmp_path, cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    changed = "import threading\n" + JOB.replace("0.1)", "0.3)").replace(
        "with torch.no_grad():",
        "net, x = net.bfloat16(), x.bfloat16()\nnet(x * 0)\n@torch.inference_mode()\ndef serve():",
    )
    changed += "threading.Thread(target=serve).start()"
    baseline = command(tmp_path / "old" / "run.py", JOB)
    candidate = command(tmp_path / "new" / "serve.py", changed)
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    place = report.first_divergence
    assert (place.file, place.line, place.op) == (str(candidate[1]), 11, "leaky_relu")
    (fault,) = report.locate.faults
    assert [(each.baseline, each.candidate) for each in fault.attributes] == [("0.1", "0.3")]
    assert [len(stage.runs) for stage in report.stages] == [1, 1, 1, 1]
    assert (report.locate.recording_changed, report.locate.gaps) == ({}, [])

    _, name, *arguments = report.locate.next_command
    resumed = json.loads(cli(name, "--json", "-", *arguments).stdout)
    assert resumed["first_divergence"]["line"] == 11
    assert "nothing was launched" in resumed["warnings"][0]
    assert cli(*resumed["locate"]["next_command"][1:]).stdout.startswith("FAIL")
    baseline[1].write_text(JOB + "# Edited.\n")
    with pytest.raises(TwinrunError, match=r"run\.py"):
        twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")


def test_a_failed_comparison_of_launches_ends_with_the_locate_that_explains_it(tmp_path, cli):
    for name, source in (("old", JOB), ("new", JOB.replace("0.1)", "0.3)"))):
        python, *_ = command(tmp_path / name / "run.py", source)
        flags = "-n", 2, "--dir", "runs", "--control", "seed"
        cli("repeat", *flags, "--", python, "run.py", "{out}", cwd=tmp_path / name)
    compared = cli("compare", "old/runs/repeat/r0/out", "new/runs/repeat/r0/out")
    _, *arguments = shlex.split(compared.stdout.splitlines()[-1])
    assert "seed" in arguments
    assert "at new/run.py:" in cli(*arguments).stdout.splitlines()[0]


def test_a_crash_is_an_error_with_its_log_before_anything_is_recorded(tmp_path):
    baseline = command(tmp_path / "a.py", WRITER)
    candidate = command(tmp_path / "b.py", "raise SystemExit('no weights here')")
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert (report.verdict, report.errors) == ("error", ["candidate_r0 exited with code 1"])
    assert [stage.log_tail for stage in report.stages] == [[], ["no weights here"]]


def test_scripts_without_torch_never_pass(tmp_path, cli):
    baseline, candidate = (command(tmp_path / name, WRITER) for name in ("a.py", "b.py"))
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert report.verdict == "inconclusive"
    assert "import torch" in report.locate.gaps[0]
    assert len(report.stages) == 2
    assert cli(*report.locate.next_command[1:]).stdout.startswith("PASS")


@pytest.fixture
def tape(tmp_path):
    """Of `y = x * gain; y[:1].neg_(); y.softmax(-1).log()`, by a Python that is not here."""
    shutil.copytree(Path(__file__).parents[3] / "samples/tape-v1", tmp_path, dirs_exist_ok=True)
    return tmp_path / "host-1.tape.json"


def recording_of(stored):
    (result,) = stored.file.tape.results
    return stored.reader.recording(TensorStore(Spill(0)), {"y": result}, stored.run)


def test_a_stored_tape_of_version_1_opens_and_each_of_its_ops_runs_again(tape):
    stored = StoredTape(tape, {})
    stored.run = replay.run
    recording = recording_of(stored)
    assert recording.values["0.gain"].tolist() == [2, 3]
    assert recording.values[recording.outputs["y"]].tolist() == pytest.approx([-8, 0], abs=1e-3)
    assert [op.line for op in recording.ops] == [7, 8, 8, 9, 9, 9]
    for op in recording.ops:
        (again,) = recording.replay(op, [recording.values[key] for key in op.inputs])
        np.testing.assert_allclose(again, recording.values[op.outputs[0]], atol=1e-6)


def test_a_missing_interpreter_is_named_in_the_report(tape):
    recording = recording_of(StoredTape(tape, {}))
    with pytest.raises(ReplayError):
        recording.replay(recording.ops[-1], [np.ones(2, "float32")])
    assert "/no/such/python does not answer" in recording.unseen[0]


def test_a_newer_or_a_cut_tape_is_refused(tape):
    tape.with_name("host-1.tape.bin").write_bytes(bytes(12))
    with pytest.raises(TwinrunError, match="is cut short"):
        StoredTape(tape, {})
    tape.write_text(json.dumps({"version": 2}))
    with pytest.raises(TwinrunError, match="Upgrade twinrun"):
        StoredTape(tape, {})


def test_a_mistyped_include_is_refused(tmp_path):
    job = command(tmp_path / "job.py", WRITER)
    with pytest.raises(TwinrunError, match="--include 'z' fits none"):
        twinrun.locate(job, baseline=job, include=["y", "z"], dir=tmp_path / "runs")
