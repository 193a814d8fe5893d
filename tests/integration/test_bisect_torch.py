"""The search and the probe with real torch, and the probe in the oldest Python it supports."""

import shutil
import sys
from pathlib import Path

import pytest

import twinrun
from tests.probe.probing import probed
from tests.workloads.answers import bisect_workload, is_right, launch_count
from twinrun.launching.controls import catalogue
from twinrun.render.text import render_text


def test_a_torch_job_gets_its_cure(tmp_path):
    report = bisect_workload("classify", tmp_path)
    assert is_right("classify", report), render_text(report)
    assert launch_count(report) <= 20
    assert "torch.manual_seed(0)" in report.bisect.cure.python
    assert report.bisect.skipped["cudnn-benchmark-off"] == "no CUDA"


def test_memory_filled_with_nan_is_a_finding_and_not_a_cure(tmp_path):
    code = """
import sys, time, torch
padded = torch.empty(8)
if not torch.are_deterministic_algorithms_enabled():
    padded.fill_(time.time() % 100)  # What fresh memory holds is too often zero to test with.
padded[:4] = 1
torch.save(padded, sys.argv[1] + "/padded.pt")
"""
    stages = '[[stage]]\nname = "A"\n[[stage]]\nname = "B"\ncontrols = ["deterministic-algorithms"]'
    (tmp_path / "job.py").write_text(code)
    command = [sys.executable, str(tmp_path / "job.py"), "{out}"]
    (tmp_path / "plan.toml").write_text(f"launches = 2\ncommand = {command}\n{stages}")
    report = twinrun.bisect(plan=tmp_path / "plan.toml", dir=tmp_path / "runs")
    assert report.status == "no_repeatable_stage"
    assert "memory that it never wrote" in render_text(report)


def test_every_control_applies_to_this_torch_and_outlasts_the_script(tmp_path):
    code = """
import torch
torch.backends.cudnn.benchmark = True
def backend(graph, _):
    print(torch._inductor.config.deterministic)
    return graph
torch.use_deterministic_algorithms(False)
for step in (lambda x: x + 1, lambda x: x * 2):
    torch.compile(step, backend=backend)(torch.ones(2))
print(torch.backends.cudnn.benchmark, torch.cuda.is_initialized())
"""
    run = probed(tmp_path, code, *(name for name in catalogue() if name != "nccl-tree"))
    assert run.words == ["True", "True", "False", "False"]
    undone = [name for name in run.statuses if run.state(name) == "not_applied"]
    assert undone == ["deterministic-algorithms", "deterministic-algorithms-warn"]
    assert run.receipts[0].sites["cudnn-benchmark-off"] == [f"{tmp_path}/job.py:3"]


def test_torchrun_ranks_and_their_loader_workers_leave_receipts(tmp_path):
    code = """
import os, numpy, torch
torch.distributed.init_process_group("gloo")
list(torch.utils.data.DataLoader(range(4), num_workers=1))
os.write(1, f"{numpy.random.default_rng().random()}\\n".encode())
if torch.distributed.get_rank() == 1:
    torch.set_num_threads(2)
torch.distributed.destroy_process_group()
"""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    local = {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
    run = probed(tmp_path, code, "entropy", "single-thread", command=torchrun, env=local)
    ranks = {(each.rank, each.forked) for each in run.receipts if each.finished}
    assert ranks >= {(0, False), (0, True), (1, False), (1, True)}
    assert (len(set(run.words)), run.state("entropy")) == (2, "applied")
    assert run.statuses["single-thread"].reason.startswith("in rank 1, torch.get_num_threads()")


@pytest.fixture
def python_39():
    from_pyenv = sorted(Path.home().glob(".pyenv/versions/3.9.*/bin/python"))
    found = from_pyenv[-1] if from_pyenv else shutil.which("python3.9")
    assert found, "this test needs Python 3.9, from pyenv or as python3.9"
    return found


def test_the_probe_works_in_python_39_without_twinrun(tmp_path, python_39):
    code = """
import os, random, subprocess, sys
print(random.random(), random.Random().random(), hash("x"), os.urandom(4).hex(), flush=True)
subprocess.run([sys.executable, "-c", "import random; print(random.Random().random())"])
"""
    names = ("seed", "entropy", "hash-seed", "urandom")
    first, second = (probed(tmp_path, code, *names, command=[python_39]) for _ in range(2))
    assert first.words == second.words
    assert [receipt.versions["python"][:4] for receipt in first.receipts] == ["3.9.", "3.9."]
    assert first.receipts[0].problems == {name: [] for name in names}
