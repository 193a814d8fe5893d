"""Checkpoints that real ranks saved together, at several world sizes and on several meshes."""

import shutil
import subprocess
import sys

import pytest
import torch

import twinrun
from tests.sources.reading import flip_bit, lists_of, outcome, printed_map

SAVE = """
import math, os, torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

def save(rank, name, shape, placements):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{name}.store", rank=rank,
                            world_size=math.prod(shape))
    mesh = init_device_mesh("cpu", shape)
    by_rows = [Shard(0)] * mesh.ndim
    model = {
        key: distribute_tensor(value, mesh, placements if value.ndim > 1 else by_rows)
        for key, value in whole["model"].items()
    }
    checkpoint.save({**whole, "model": model}, checkpoint_id=name)
    os.makedirs(f"{name}_ranks", exist_ok=True)
    torch.save(model, f"{name}_ranks/rank{rank}.pt")
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
torch.manual_seed(0)
# No size divides evenly, and some ranks get none of the bias.
model = {"up": torch.rand(7, 5), "conv": torch.rand(5, 7, 2).bfloat16(), "bias": torch.rand(2)}
whole = {"model": model, "scale": torch.tensor(0.5), "step": 12, "note": "warm-up"}
torch.save(whole, "whole.pt")
torch.save(model, "model.pt")
for plan in [
    ("rows", (2,), [Shard(0)]),
    ("columns", (3,), [Shard(1)]),
    ("tiles", (2, 2), [Shard(0), Shard(1)]),
    ("copies", (2, 2), [Replicate(), Shard(1)]),
]:
    torch.multiprocessing.start_processes(save, plan, math.prod(plan[1]), start_method="fork")
"""
PLANS = ["rows", "columns", "tiles", "copies"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    subprocess.run([sys.executable, "-c", SAVE], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("plan", PLANS)
def test_any_sharding_gives_the_whole_tensors(saved, plan):
    for baseline in ("whole.pt", "rows" if plan != "rows" else "tiles"):
        report = twinrun.compare(saved / baseline, saved / plan)
        assert (report.verdict, len(report.rows), report.caveats) == ("pass", 5, [])
    up = torch.load(saved / "model.pt")["up"]
    assert lists_of(saved / plan)["model.up"] == up.tolist()


@pytest.mark.parametrize("plan", PLANS)
def test_dtensors_saved_by_rank_join_through_the_suggested_map(saved, plan, cli, tmp_path):
    sides = ("compare", saved / "model.pt", saved / f"{plan}_ranks")
    (tmp_path / "map.toml").write_text(printed_map(cli(*sides).stdout))
    assert cli(*sides, "--contract", "map.toml").stdout.startswith("PASS  3 tensors identical")


def test_a_lost_cut_or_damaged_shard_cannot_pass(saved, tmp_path):
    copy = shutil.copytree(saved / "columns", tmp_path / "copy")
    part = copy / "__2_0.distcp"
    flip_bit(part, torch.load(saved / "model.pt")["up"][6, 4].numpy().tobytes())
    assert list(outcome(copy)[1]) == ["model.up"]
    part.write_bytes(part.read_bytes()[:-1])
    assert "cut short" in " ".join(outcome(copy)[1].values())
    part.unlink()
    assert "__2_0.distcp" in " ".join(outcome(copy)[1].values())
    (copy / ".metadata").unlink()
    assert twinrun.compare(copy, shutil.copytree(copy, tmp_path / "twin")).verdict == "error"
