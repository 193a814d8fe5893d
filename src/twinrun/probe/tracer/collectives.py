"""Calls that move tensors between ranks, named so that each rank's part can be matched up."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from .calls import OpCall, OpSchema, tensors_in

NAMESPACES = ("c10d", "_c10d_functional")
_BARRIERS = ("barrier", "monitored_barrier_")


class Collectives:
    """Ranks make a group's collectives in the same order, so a count identifies each one."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def call(self, signature: OpSchema, given: dict[str, Any]) -> OpCall:
        name = signature.op.partition(".")[2]
        if name in _BARRIERS or not given.keys() & {"process_group", "group_name"}:
            return OpCall(signature.op, "view")
        group = _group(given)
        ranks = torch.distributed.get_process_group_ranks(group)
        me = group.rank()
        root = given.get("root_rank", given.get("src"))
        receives = "recv" in name or (name.startswith("broadcast") and root != me)
        sends = name.endswith("send") or (name.startswith("broadcast") and root == me)
        call = OpCall(signature.op, "collective")
        for argument, value in given.items():
            tensors = list(tensors_in(value))
            is_output = argument.startswith("out")
            in_place = argument.startswith("tensor") or argument in signature.written
            if not is_output and not receives:
                call.reads += tensors
            if is_output or (in_place and not sends):
                call.writes += tensors
        channel = f"{group.group_name} of {len(ranks)} from {ranks[0]}"
        if "send" in name or "recv" in name:
            channel += f" {given.get('src', me)}>{given.get('dst', me)} tag {given.get('tag')}"
        if name == "recv_any_source_":
            channel += " from any"
        self._counts[channel] += 1
        call.detail = {
            "meeting": f"{channel} #{self._counts[channel]}",
            "senders": [ranks[root]] if receives and root is not None else ranks,
            "output_per_sender": name in ("allgather_", "gather_"),
        }
        return call


def _group(given: dict[str, Any]) -> Any:
    group = given["process_group"] if "process_group" in given else given["group_name"]
    if isinstance(group, str):
        return torch.distributed.distributed_c10d._resolve_process_group(group)
    if isinstance(group, torch.ScriptObject):
        return torch.distributed.ProcessGroup.unbox(group)
    return group
