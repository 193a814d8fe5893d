"""Where the local shard of a pickled DTensor lies in the whole tensor."""

import math
from typing import Any

from twinrun.sources.formats.pickles.machine import Reduce, called, field_of, unwrap_size
from twinrun.tensors.tensor import ShardPlace


def shard_place(wrapper: Reduce, spec: Any) -> ShardPlace | None:
    """None for a placement that is not a plain cut, such as a strided one."""
    mesh = field_of(spec, "mesh")
    shape = unwrap_size(wrapper.args[2]) if len(wrapper.args) > 2 else None
    sizes, coordinates = _mesh_sizes(mesh), field_of(mesh, "_coordinate_on_dim")
    placements = field_of(spec, "placements")
    if not (_are_sizes(shape) and _are_sizes(sizes) and _are_sizes(coordinates) and all(sizes)):
        return None
    if type(placements) is not tuple or not len(placements) == len(sizes) == len(coordinates):
        return None
    assert shape is not None
    corner, extents, is_partial = [0] * len(shape), list(shape), False
    for placement, ranks, rank in zip(placements, sizes, coordinates, strict=True):
        axis = field_of(placement, "dim")
        if called(placement) == "Shard" and type(axis) is int and 0 <= axis < len(shape):
            chunk = -(-extents[axis] // ranks)  # As torch.chunk cuts: the last ones run short.
            start = min(rank * chunk, extents[axis])
            corner[axis] += start
            extents[axis] = min(chunk, extents[axis] - start)
        elif called(placement) == "Partial" and field_of(placement, "reduce_op") == "sum":
            is_partial = True
        elif called(placement) != "Replicate":
            return None
    return ShardPlace(tuple(shape), tuple(corner), is_partial, math.prod(sizes))


def _mesh_sizes(mesh: Any) -> Any:
    """Older versions of torch keep a tensor of ranks, and newer ones a layout."""
    layout, ranks = field_of(mesh, "_layout"), field_of(mesh, "mesh")
    if called(ranks).startswith("_rebuild_tensor"):
        return ranks.args[2] if len(ranks.args) > 2 else None
    axes = field_of(layout, "axes")
    shapes = [field_of(a, "shape") for a in axes[:9]] if type(axes) is tuple else None
    shapes = shapes or field_of(layout, "shape")
    if type(shapes) not in (list, tuple):
        return None
    return [math.prod(shape) if _are_sizes(shape) else shape for shape in shapes[:9]]


def _are_sizes(node: Any) -> bool:
    is_short = type(node) in (list, tuple) and len(node) <= 8
    return is_short and all(type(size) is int and 0 <= size < 1 << 63 for size in node)
