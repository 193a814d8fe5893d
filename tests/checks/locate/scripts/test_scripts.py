import json
import sys

import numpy as np
import pytest

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.recording import ReplayError
from twinrun.checks.locate.scripts.tapes import StoredTape
from twinrun.checks.locate.store import Spill, TensorStore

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


def test_a_bug_is_named_across_folders_names_types_and_a_warm_up_and_a_resume_launches_nothing(
    tmp_path,
):
    changed = "# Moved down a line.\n" + JOB.replace("0.1)", "0.3)").replace(
        "with torch.no_grad():",
        "net, x = net.bfloat16(), x.bfloat16()\nnet(x * 0)\nwith torch.inference_mode():",
    )
    baseline = command(tmp_path / "old" / "run.py", JOB)
    candidate = command(tmp_path / "new" / "serve.py", changed)
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    place = report.first_divergence
    assert (place.file, place.line, place.op) == (str(candidate[1]), 11, "leaky_relu")
    (fault,) = report.locate.faults
    assert [(each.baseline, each.candidate) for each in fault.attributes] == [("0.1", "0.3")]
    assert [len(stage.runs) for stage in report.stages] == [1, 1, 1, 1]
    assert (report.locate.recording_changed, report.locate.gaps) == ({}, [])

    resumed = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert resumed.layers == report.layers
    assert "nothing was launched" in resumed.warnings[0]
    baseline[1].write_text(JOB + "# Edited.\n")
    with pytest.raises(TwinrunError, match=r"run\.py"):
        twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")


def test_a_crash_is_an_error_with_its_log_before_anything_is_recorded(tmp_path):
    baseline = command(tmp_path / "a.py", WRITER)
    candidate = command(tmp_path / "b.py", "raise SystemExit('no weights here')")
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert (report.verdict, report.errors) == ("error", ["candidate_r0 exited with code 1"])
    assert [stage.log_tail for stage in report.stages] == [[], ["no weights here"]]


def test_scripts_without_torch_never_pass(tmp_path):
    baseline, candidate = (command(tmp_path / name, WRITER) for name in ("a.py", "b.py"))
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert report.verdict == "inconclusive"
    assert "import torch" in report.locate.gaps[0]
    assert len(report.stages) == 2


TAPE_VERSION_1 = """{"version": 1, "rank": null, "python": "/no/such/python", "path": [],
"libraries": [], "tape": {"blocks": [[0, 8], [8, 8]], "results": [1], "unseen": [], "stopped": null,
"tensors": [
 {"dtype": "float32", "shape": [2], "strides": [1], "device": "cpu", "block": 0, "offset": 0,
  "origin": "input", "name": "x", "hidden": false},
 {"dtype": "float32", "shape": [2], "strides": [1], "device": "cpu", "block": 1, "offset": 0,
  "origin": "op", "name": null, "hidden": false}],
"ops": [{"kind": "neg", "inputs": [0], "outputs": [1], "role": "compute", "attributes": {},
 "call": {"op": "aten.neg.default", "args": [{"tensor": null}], "kwargs": {}, "written": []},
 "module": "flip", "node": null, "file": "job.py", "line": 3, "inner_dtypes": [],
 "weight_bits": null}]}}"""


@pytest.fixture
def tape(tmp_path):
    np.array([1, 2, -1, -2], "<f4").tofile(tmp_path / "host-1.tape.bin")
    (path := tmp_path / "host-1.tape.json").write_text(TAPE_VERSION_1)
    return path


def test_a_stored_tape_of_version_1_opens_and_a_missing_interpreter_is_named(tape):
    stored = StoredTape(tape, {})
    recording = stored.reader.recording(TensorStore(Spill(0)), {"y": 1}, stored.run)
    assert recording.values[recording.outputs["y"]].tolist() == [-1, -2]
    (op,) = recording.ops
    assert (op.inputs, op.outputs, op.line) == (("x",), ("flip:neg",), 3)
    with pytest.raises(ReplayError, match="/no/such/python does not answer"):
        recording.replay(op, [np.zeros(2, "float32")])


def test_a_newer_or_a_cut_tape_is_refused(tape):
    tape.with_name("host-1.tape.bin").write_bytes(bytes(12))
    with pytest.raises(TwinrunError, match="is cut short"):
        StoredTape(tape, {})
    tape.write_text(json.dumps({"version": 2}))
    with pytest.raises(TwinrunError, match="Upgrade twinrun"):
        StoredTape(tape, {})
