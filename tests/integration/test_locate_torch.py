"""`locate` against the real Inductor, and on scripts that are harder to follow."""

import sys

import numpy as np
import torch
from torch import nn

import twinrun


class Gate(nn.Module):
    def forward(self, hidden):
        switch, value = hidden.chunk(2, dim=-1)
        return nn.functional.silu(switch) * value


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.gate, self.down = nn.Linear(16, 64), Gate(), nn.Linear(32, 8)

    def forward(self, x):
        return self.down(self.gate(self.up(x.bfloat16())))


def test_inductor_rounds_once_where_eager_rounds_twice(tmp_path):
    torch.manual_seed(0)
    np.savez(tmp_path / "sample.npz", x=2 * torch.randn(1, 16).numpy())
    eager = Gated().bfloat16().eval()
    report = twinrun.locate(torch.compile(eager), baseline=eager, inputs=tmp_path / "sample.npz")
    assert (report.verdict, report.locate.outcome) == ("pass", "rounding")
    assert (report.first_difference.module, report.first_difference.op) == ("gate", "mul")
    assert report.locate.recording_changed == {}
    assert [layer.name for layer in report.layers] == ["up:addmm", "gate:mul", "down:addmm"]


FUNCTIONAL = """\
import sys
import numpy as np, torch
torch.manual_seed(0)
hidden = (torch.randn(4, 16) @ torch.randn(16, 16)).tanh()
np.save(sys.argv[1] + "/y.npy", hidden.numpy() * float(sys.argv[2]))
"""


def test_a_difference_made_after_torch_does_not_pass_for_rounding(tmp_path):
    (script := tmp_path / "job.py").write_text(FUNCTIONAL)
    baseline, candidate = ([sys.executable, script, "{out}", factor] for factor in ("2", "3"))
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert report.verdict == "inconclusive"
    assert {layer.status for layer in report.layers} == {"identical"}
    assert "'y' was computed outside torch" in report.locate.gaps[0]


def test_a_baseline_that_does_not_repeat_blames_nothing(tmp_path):
    unseeded = FUNCTIONAL.replace("torch.manual_seed(0)", "torch.nn.ReLU()(torch.ones(8))")
    (script := tmp_path / "job.py").write_text(unseeded)
    baseline, candidate = ([sys.executable, script, "{out}", factor] for factor in ("1", "1.0"))
    report = twinrun.locate(candidate, baseline=baseline, dir=tmp_path / "launches")
    assert (report.verdict, report.locate.outcome) == ("inconclusive", "baseline_varies")
    assert report.locate.next_command == ["twinrun", "bisect", "--", *map(str, baseline)]
