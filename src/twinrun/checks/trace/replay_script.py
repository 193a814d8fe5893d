"""Runs one torch op again and again on saved inputs, and counts the different results.

    python replay.py [RUNS]

It needs torch alone, and operands.pt beside it. For a custom op, first import the package that
defines it. Exits with 1 if the results differ.
"""

import copy
import ctypes
import sys
from pathlib import Path
from typing import Any

import torch

VERSION = 1


def restored(value: Any) -> Any:
    """Fresh copies, since the op may write to its inputs."""
    if isinstance(value, list):
        return [restored(item) for item in value]
    return getattr(torch, value["torch"]) if isinstance(value, dict) else copy.deepcopy(value)


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def contents(tensors: list[Any]) -> tuple[bytes, ...]:
    dense = (tensor.to_dense().cpu().reshape(-1) for tensor in tensors)
    flat = (tensor.clone(memory_format=torch.contiguous_format) for tensor in dense)
    return tuple(ctypes.string_at(tensor.data_ptr(), tensor.nbytes) for tensor in flat)


def run_once(saved: dict[str, Any]) -> list[Any]:
    namespace, name, overload = saved["op"].split(".")
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload)
    args = restored(saved["args"])
    kwargs = {key: restored(value) for key, value in saved["kwargs"].items()}
    return tensors_in(op(*args, **kwargs)) or tensors_in([args, list(kwargs.values())])


def main() -> int:
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    saved = torch.load(Path(__file__).with_name("operands.pt"), weights_only=True)
    if saved["version"] > VERSION:
        sys.exit("operands.pt is newer than this script. Use the replay.py that came with it.")
    torch.set_num_threads(saved["threads"])
    if saved["deterministic"]:
        torch.use_deterministic_algorithms(True, warn_only=True)
    results = {hash(contents(run_once(saved))) for _ in range(runs)}
    if len(results) == 1:
        print(f"{saved['op']}: {runs} runs on the same inputs agree")
        return 0
    print(f"{saved['op']}: {runs} runs on the same inputs gave {len(results)} different results")
    return 1


if __name__ == "__main__":
    sys.exit(main())
