"""Two gloo ranks on loopback. Only rank 1 races, and only rank 0 saves."""

import os
import sys

import torch
import torch.distributed as dist


def scatter_sum(x):
    """Threads race to add into the same cells."""
    rows, cells = torch.randn(200_000, x.shape[1]), torch.randint(len(x), (200_000,))
    return x.index_put((cells,), rows, accumulate=True)  # races


def work(rank, out):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{out}/../store", rank=rank, world_size=2)
    torch.set_num_threads(2)
    # The ranks start from different random weights, and rank 0's replace those of rank 1.
    torch.manual_seed(0) if rank == 0 else torch.seed()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 4))
    torch.manual_seed(rank)
    x = torch.randn(64, 16)
    if rank == 1:
        x = scatter_sum(x)
    model(x).square().sum().backward()
    gradient = model.module.weight.grad
    parts = [torch.empty_like(gradient) for _ in range(2)]
    dist.all_gather(parts, gradient)
    if rank == 1:
        dist.send(parts[0] + parts[1], dst=0)
    else:
        total = torch.empty_like(gradient)
        dist.recv(total, src=1)
        torch.save(total, f"{out}/gradient.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, sys.argv[1:], nprocs=2, start_method="fork")
