"""What GPU libraries do, acted out on a CPU."""

import os
from pathlib import Path

import pytest

import twinrun
from tests.launching.jobs import job
from tests.probe.probing import probed
from twinrun.launching.controls import find_controls
from twinrun.launching.controls.paste import python_lines

PRETEND_CUDA = """
import mmap, os, sys, tempfile

def pretend_cuda():
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/dev")
        with open(f"{folder}/dev/nvidia0", "w+b") as file:
            file.truncate(1)
            sys.device = mmap.mmap(file.fileno(), 1)
"""
CACHES = {
    "sglang": "os.environ.get('SGLANG_CACHE_DIR', 'home')",
    "flashinfer": "os.environ.get('FLASHINFER_AUTOTUNE_CACHE_DIR', 'home')",
    "vllm": "os.environ['VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR']",
    "jax": "name if os.environ.get('JAX_ENABLE_COMPILATION_CACHE') == 'false' else 'home'",
}
AUTOTUNER = """
import os

class Autotuner:
    def __init__(self, kernel, configs):
        self.kernel, self.configs = kernel, configs
        self.do_bench = lambda call, quantiles: (call(), list(os.urandom(4)))[1]

    def _bench(self, config):
        try:
            return self.do_bench(lambda: self.kernel(config), quantiles=(0.5, 0.2, 0.8))
        except MemoryError:
            return [float("inf")] * 3

    def run(self):
        return self.kernel(min(self.configs, key=lambda config: self._bench(config=config)))
"""
TUNED = """
from triton.runtime.autotuner import Autotuner

def kernel(block):
    if block == 0:
        raise MemoryError
    return 1 + block * 2.0**-40

save(*(Autotuner(kernel, range(100)).run() for _ in range(5)))
"""


@pytest.mark.parametrize("library", CACHES)
def test_tuning_caches_start_cold(monkeypatch, library):
    monkeypatch.setenv("VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR", "home")
    command = job(f"""
choice = Path({CACHES[library]}, "fastest")
if not choice.exists():
    choice.parent.mkdir(parents=True)
    choice.write_bytes(os.urandom(8))
save(*choice.read_bytes())
""")
    assert twinrun.repeat(command).stages[0].distinct == 3
    assert twinrun.repeat(command, launches=2, warm_caches=True).passed


def test_tritons_tuner_is_suspected_first_and_the_pasted_lines_stop_it():
    Path("triton/runtime").mkdir(parents=True)
    Path("triton/runtime/autotuner.py").write_text(AUTOTUNER)
    report = twinrun.bisect(job(TUNED))
    assert report.minimal_controls == ["triton-tuning-off"]
    assert report.stages[1].name == "confirm_triton-tuning-off"
    pasted = twinrun.repeat(job("\n".join([*report.bisect.cure.python, TUNED])), launches=2)
    assert twinrun.compare(report.stages[1].runs[0].output, pasted.stages[0].runs[0].output)
    assert pasted.passed


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_forked_worker_that_is_ended_may_have_used_the_gpu(tmp_path, ending):
    code = f"""
import multiprocessing, numpy
ours, theirs = multiprocessing.Pipe()
work = lambda: (pretend_cuda(), theirs.send(1), theirs.recv())
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start(), ours.recv(), worker.{ending}(), worker.join()
"""
    run = probed(tmp_path, PRETEND_CUDA + code, "cublas-workspace", "vllm-single-process")
    assert (run.state("cublas-workspace"), run.state("vllm-single-process")) == ("applied", "idle")


def test_spawned_ranks_that_leave_their_group_are_still_ranks(tmp_path):
    code = f"""
import torch, torch.distributed as dist

def work(rank):
    pretend_cuda()
    dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
    dist.barrier()
    dist.destroy_process_group()

torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
"""
    run = probed(tmp_path, PRETEND_CUDA + code, "nccl-ring", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert run.state("nccl-ring") == "applied"
    assert {(each.rank, each.world_size) for each in run.receipts} >= {(0, 2), (1, 2)}


def test_variables_that_vllm_sets_for_itself_are_no_error():
    code = """
import types
sys.modules["vllm"] = types.ModuleType("vllm")
os.environ.update(NCCL_ALGO="ring,tree;allreduce:tree", CUBLAS_WORKSPACE_CONFIG=":16:8")
save(1)
"""
    controls = ["vllm-batch-invariant", "nccl-ring", "cublas-workspace"]
    report = twinrun.repeat(job(code), launches=2, controls=controls)
    assert report.passed
    assert "vllm-batch-invariant sets NCCL_ALGO itself" in report.warnings[0]
    assert twinrun.repeat(job(code), controls="nccl-ring").verdict == "error"


def test_sglangs_dump_folders_pair_whatever_their_time_stamp():
    code = """
import pickle
folder = out / f"dump_20260101_120000_{index:06}"
folder.mkdir()
dump = {"value": 1.5, "meta": {"name": "hidden"}}
(folder / "step=0___rank=0___dump_index=1___name=hidden.pt").write_bytes(pickle.dumps(dump))
"""
    report = twinrun.repeat(job(code), launches=2)
    assert (report.verdict, len(report.rows)) == ("pass", 1)


def test_sbatchs_variables_do_not_beat_the_options(monkeypatch, tmp_path):
    for name in ("sbatch", "srun", "squeue", "scancel"):
        Path(name).write_text(f"#!/bin/sh\nenv | grep ^SBATCH_ >{tmp_path}/seen\nexit 1\n")
        Path(name).chmod(0o755)
    for name in ("squeue", "scancel"):
        Path(name).write_text("#!/bin/sh\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("JOB_NAME", "PARTITION", "TIMELIMIT", "ACCOUNT"):
        monkeypatch.setenv(f"SBATCH_{name}", "mine")
    with pytest.raises(twinrun.TwinrunError, match="Slurm refused"):
        twinrun.repeat(["true"], launcher="slurm", timeout="2h")
    assert set(Path("seen").read_text().split()) == {"SBATCH_ACCOUNT=mine", "SBATCH_PARTITION=mine"}
    assert os.environ["SBATCH_JOB_NAME"] == "mine"


def test_the_pasted_seed_differs_by_rank_and_by_worker_and_repeats(tmp_path):
    start = """
import multiprocessing, random
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(random.random(), pool.apply(eval, ["__import__('random').random()"]))
"""
    receipts = probed(tmp_path, start, "seed", env={"RANK": "0"}).receipts
    code = "\n".join([*python_lines(find_controls(["seed"]), receipts), start])
    assert "torch" not in code
    first, again, other = (probed(tmp_path, code, env={"RANK": rank}).words for rank in "001")
    assert first == again
    assert len({*first, *other}) == 4


def test_a_spawned_worker_that_is_ended_still_calls_for_a_seed_of_its_own(tmp_path):
    code = """
import multiprocessing, os
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=os.system, args=["kill $PPID"])
    worker.start(), worker.join()
"""
    receipts = probed(tmp_path, "import numpy" + code, "seed").receipts
    assert "random.seed(seed)" in python_lines(find_controls(["seed"]), receipts)
