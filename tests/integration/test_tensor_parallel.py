"""A hub model, split over two ranks by torch, against its original through the suggested map."""

import subprocess
import sys

import torch

from tests.sources.reading import printed_map

SPLIT = """
import os, torch, transformers
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

def save_rank(rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    plan = {f"attention.self.{name}": ColwiseParallel() for name in ("query", "key", "value")}
    plan |= {"attention.output.dense": RowwiseParallel()}
    plan |= {"intermediate.dense": ColwiseParallel(), "output.dense": RowwiseParallel()}
    mesh = init_device_mesh("cpu", (2,))
    for layer in model.encoder.layer:
        parallelize_module(layer, mesh, plan)
    state = model.state_dict()
    local = {k: v.to_local() if isinstance(v, DTensor) else v for k, v in state.items()}
    torch.save(local, f"ranks/rank{rank}.pt")
    torch.save(state, f"dtensors/rank{rank}.pt")
    dist.barrier()

torch.set_num_threads(1)
model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
model.save_pretrained("original")
os.mkdir("ranks"), os.mkdir("dtensors")
torch.multiprocessing.start_processes(save_rank, nprocs=2, start_method="fork")
"""


def test_the_suggested_map_pairs_a_tensor_parallel_model(cli, tmp_path):
    subprocess.run([sys.executable, "-c", SPLIT], cwd=tmp_path, check=True)
    unpaired = cli("compare", "original/model.safetensors", "ranks")
    assert unpaired.returncode == 1
    (tmp_path / "map.toml").write_text(printed_map(unpaired.stdout))
    mapped = ("compare", "original/model.safetensors", "ranks", "--contract", "map.toml")
    assert cli(*mapped).stdout.startswith("PASS  103 tensors identical")
    assert cli(*mapped[:2], "dtensors", *mapped[3:]).stdout.startswith(
        "PASS  103 tensors identical"
    )

    state = torch.load(tmp_path / "ranks/rank1.pt")
    state["encoder.layer.4.output.dense.weight"][7, 9] += 0.01
    torch.save(state, tmp_path / "ranks/rank1.pt")
    result = cli(*mapped)
    assert result.returncode == 1
    assert "[7, 9] of rank1:encoder.layer.4.output.dense.weight" in result.stdout
