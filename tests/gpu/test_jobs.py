"""Jobs that differ from launch to launch on a GPU, each with the op to blame and its known cure."""

import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import twinrun
from twinrun.launching.controls import catalogue
from twinrun.render.text import render_text

JOBS = Path(__file__).with_name("jobs")


class Job(NamedTuple):
    words: str
    op: str
    cure: list[str]
    always_differs: bool = False
    """Otherwise timing decides, and some GPUs choose alike every time."""

    def command(self, folder, device):
        script, *arguments = self.words.split()
        return [str(JOBS / script), str(folder), device, *arguments]


CASES = [
    Job("compiled.py default", "compiled region", ["inductor-deterministic"]),
    Job("index_add.py", "index_add", ["deterministic-algorithms"], always_differs=True),
    Job("compiled.py reduce-overhead", "compiled region", ["inductor-deterministic"]),
    Job("attention.py", "attention_backward", ["deterministic-algorithms"], always_differs=True),
    Job("convolutions.py", "conv", ["cudnn-benchmark-off", "cudnn-deterministic"]),
    Job("two_streams.py", "mm", ["cublas-workspace"]),
    Job("autotuned.py", "triton.row_sums", ["triton-tuning-off"]),
]


@pytest.mark.parametrize("job", CASES, ids=lambda job: job.words)
def test_a_job_is_traced_and_cured(job, device, tmp_path, monkeypatch):
    tuned = job.words == "autotuned.py"
    if device == "cpu" and not tuned:
        repeats_in_this_process(job, tmp_path, monkeypatch)
        return
    command = [sys.executable, *job.command("{out}", device)]
    env = {"PYTHONPATH": str(JOBS.with_name("cpu_triton"))} if device == "cpu" else {}
    launches = 3 if device == "cuda" else 2
    cured = twinrun.repeat(
        command, launches=launches, controls=job.cure, env=env, dir=tmp_path / "cured"
    )
    assert cured.passed, render_text(cured)
    traced = twinrun.trace(command, launches=3, env=env, dir=tmp_path / "traced")
    outcome = traced.trace.outcome
    if device == "cuda" and not job.always_differs and outcome in ("repeatable", "vanished"):
        pytest.xfail(f"the cure holds, but the fault was not traced on this GPU: {outcome}")
    found = traced.first_divergence
    assert found, render_text(traced)
    assert job.op in found.op, render_text(traced)
    assert found.cause == ("tuning" if tuned else "race")
    assert set(job.cure) <= set(found.controls)


def repeats_in_this_process(job, folder, monkeypatch):
    """A CPU has none of these faults, so launches would show nothing that this does not."""
    import torch

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    for side in ("first", "second"):
        (folder / side).mkdir()
        monkeypatch.setattr(sys, "argv", job.command(folder / side, "cpu"))
        runpy.run_path(sys.argv[0])
    assert twinrun.compare(folder / "first", folder / "second").passed
    assert set(job.cure) <= catalogue().keys()
