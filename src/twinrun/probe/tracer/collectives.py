"""Calls that move tensors between ranks, named so that each rank's part can be matched up."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import suppress
from typing import Any

import torch

from .calls import OpCall, OpSchema, tensors_in

_BARRIERS = ("barrier", "monitored_barrier_")
# These keep process groups under names of their own, such as "tp:0".
_GROUP_REGISTRIES = ("vllm.distributed.parallel_state", "sglang.srt.distributed.parallel_state")


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


class Collectives:
    """Ranks make a group's collectives in the same order, so a count identifies each one."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def call(self, schema: OpSchema, given: dict[str, Any]) -> OpCall:
        name = schema.op.partition(".")[2]
        group = given["process_group"] if "process_group" in given else given.get("group_name")
        if name in _BARRIERS or group is None:
            return OpCall(schema.op, "view")
        group_name, ranks = _members(group)
        me = ranks.index(torch.distributed.get_rank())
        root = given.get("root_rank", given.get("src"))
        receives = "recv" in name or (name.startswith("broadcast") and root != me)
        sends = name.endswith("send") or (name.startswith("broadcast") and root == me)
        call = OpCall(schema.op, "collective")
        for argument, value in given.items():
            tensors = list(tensors_in(value))
            is_output = argument.startswith("out")
            # c10d's own schemas do not declare their writes.
            undeclared = schema.namespace == "c10d" and argument.startswith("tensor")
            in_place = undeclared or argument in schema.written
            if not is_output and not receives:
                call.reads += tensors
            if is_output or (in_place and not sends):
                call.writes += tensors
        channel = f"{group_name} of {len(ranks)} from {ranks[0]}"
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


def _members(group: Any) -> tuple[str, list[int]]:
    """A group's name and ranks. One that cannot be looked up is taken to hold every rank."""
    distributed = torch.distributed
    if isinstance(group, str):
        for registry in _GROUP_REGISTRIES:
            if known := getattr(sys.modules.get(registry), "_groups", {}).get(group):
                return group, list(known().ranks)
        try:
            group = distributed.distributed_c10d._resolve_process_group(group)
        except RuntimeError:
            return group, list(range(distributed.get_world_size()))
    elif isinstance(group, torch.ScriptObject):
        group = distributed.ProcessGroup.unbox(group)
    return group.group_name, distributed.get_process_group_ranks(group)


def sequence_numbers() -> dict[Any, int]:
    """How many collectives each group has begun. It shows those made inside an opaque step."""
    numbers = {}
    for group in list(torch.distributed.distributed_c10d._world.pg_names):
        with suppress(RuntimeError):  # Only NCCL, Gloo and a few other backends count them.
            numbers[group] = group._get_sequence_number_for_group()
    return numbers


def inner_collective(before: dict[Any, int]) -> dict[str, Any]:
    """The step's detail, if it has made a collective since `before`."""
    for group, number in sequence_numbers().items():
        if number != before.get(group, number):
            name, ranks = _members(group)
            return {"meeting": f"{name} from {ranks[0]} inside #{number}", "senders": ranks}
    return {}
