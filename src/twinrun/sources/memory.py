"""Arrays, torch tensors and nests of them that are already in memory."""

import enum
import io
import logging
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np
from msgspec import Struct

from twinrun.sources import nests
from twinrun.sources.entries import UNORDERED, Entry, Refusal, Refused, no_values
from twinrun.sources.nests import Branch, Numbers
from twinrun.sources.values.arrays import (
    DTENSOR_LABEL,
    TORCH_STAND_INS,
    array_entries,
    torch_values,
)
from twinrun.sources.values.strings import string_entry
from twinrun.tensors.dtypes import Array, as_strings, numpy_dtype
from twinrun.tensors.tensor import ArrayValues, Tensor

_NO_NUMBERS = (
    *(type(None), type, logging.Logger),
    *(types.ModuleType, types.FunctionType, types.MethodType),
)
_SETTINGS = ("torch.dtype", "torch.device", "numpy.dtypes.", "datetime.", "uuid.", "builtins.range")
"""Types whose values are noted as strings."""


class _TorchLeaf(Struct, frozen=True):
    tensor: Any


def read_nest(root: Any, *, field_names: bool = False) -> list[Entry]:
    """A named tuple is keyed by position, as in a pickle, unless `field_names` is set."""
    entries: list[Entry] = []
    for key, leaf in nests.flatten(root, _expand_by_field if field_names else _expand):
        try:
            entries += _entries(leaf, key)
        except Refusal as refusal:
            entries.append(Refused(key, str(refusal)))
    return entries


def _is_torch_tensor(node: Any) -> bool:
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
    return torch is not None and isinstance(node, torch.Tensor)


def _expand_by_field(node: Any) -> Any:
    return _expand(node._asdict() if hasattr(node, "_asdict") else node)


def _expand(node: Any) -> Any:
    if isinstance(node, np.ndarray | np.generic):
        return _expand_array(node)
    if isinstance(node, _TorchLeaf):
        return node
    if _is_torch_tensor(node):
        if node.is_nested:
            return Branch(enumerate(node.unbind()))
        attached = [pair for pair in vars(node).items() if _is_torch_tensor(pair[1])]
        return Branch([(nests.INLINE, _TorchLeaf(node)), *attached])
    if isinstance(node, enum.Enum):
        return nests.sequence([node.value])  # As its pickle reads.
    if isinstance(node, str):
        return str.__str__(node)  # Of no subclass.
    if isinstance(node, _NO_NUMBERS):
        return None
    if isinstance(node, os.PathLike):
        return os.fsdecode(node)
    if f"{type(node).__module__}.{type(node).__name__}".startswith(_SETTINGS):
        return str(node)
    if isinstance(node, bytes | bytearray):
        return nests.RawBytes(node) if len(node) > nests.SHORT_BYTES else repr(bytes(node))
    if isinstance(node, int | float | complex):
        return nests.number(node)
    return _expand_container(node)


def _expand_container(node: Any) -> Any:
    if isinstance(node, Mapping):
        return Branch((_plain_key(key), value) for key, value in node.items())
    if hasattr(node, "__array__") or hasattr(node, "__array_interface__"):
        return node
    if isinstance(node, Sequence):
        return nests.sequence(node)
    if isinstance(node, ValuesView):
        return nests.sequence(list(node))
    if isinstance(node, Set):
        return Refusal(UNORDERED) if any(map(_is_torch_tensor, node)) else nests.unordered(node)
    if isinstance(node, Iterator) and not isinstance(node, io.IOBase):
        return Refusal("it is an iterator, which can be read only once. Pass list(...) of it.")
    return Branch(nests.attributes(_attributes(node).items()))


def _expand_array(array: Any) -> Any:
    if hasattr(array, "mask") and hasattr(array, "filled"):
        return Branch([("data", np.asarray(array.data)), ("mask", np.ma.getmaskarray(array))])
    if array.dtype.kind == "O" and not (array.size and all(type(x) is str for x in array.flat)):
        return Branch([(nests.INLINE, array.tolist())])
    return array


def _plain_key(key: Any) -> Any:
    if isinstance(key, enum.Enum):
        return key.value
    if isinstance(key, os.PathLike):
        return os.fspath(key)
    return key.item() if isinstance(key, np.generic) else key


def _attributes(node: Any) -> dict[str, Any]:
    found = dict(getattr(node, "__dict__", {}))
    for owner in type(node).__mro__:
        for name, member in vars(owner).items():
            if "__slots__" in vars(owner) and isinstance(member, types.MemberDescriptorType):
                found[name] = getattr(node, name, None)
    return found


def _entries(leaf: Any, key: str) -> list[Entry]:
    if isinstance(leaf, Refusal):
        raise leaf
    if isinstance(leaf, nests.RawBytes):
        return [nests.skipped_bytes(Tensor.from_array(np.frombuffer(leaf.data, np.uint8)), key)]
    if type(leaf) in (Numbers, str):
        return [nests.plain_entry(leaf, key)]
    try:
        if isinstance(leaf, _TorchLeaf):
            return [_from_torch(leaf.tensor, key)]
        # CuPy refuses an implicit copy from the device.
        is_cupy = hasattr(leaf, "get") and hasattr(leaf, "__cuda_array_interface__")
        array = np.asarray(leaf.get() if is_cupy else leaf)
    except (TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise Refusal(f"its values cannot be fetched ({cause}). Pass a NumPy array.") from None
    if array is leaf and array.dtype.kind == "O":
        return [string_entry(array.shape, ArrayValues(as_strings(array)), key)]
    return array_entries(array, key)


def _from_torch(tensor: Any, key: str) -> Tensor:
    torch = sys.modules["torch"]
    label = None
    if hasattr(tensor, "to_local") and hasattr(tensor, "placements"):
        tensor, label = tensor.to_local(), DTENSOR_LABEL
    if tensor.is_meta or hasattr(tensor, "fake_mode"):
        raise no_values("it is a meta tensor")
    name = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().cpu()
    if tensor.is_quantized:
        values = ArrayValues(tensor.dequantize().numpy())
        return Tensor(name, tuple(tensor.shape), values, key=key, label=label)
    tensor = tensor.to_dense().resolve_conj().resolve_neg()
    dtype = numpy_dtype(TORCH_STAND_INS.get(name, name))
    # Through integers of the same width, since torch hands over only NumPy's own types.
    if dtype.itemsize <= 8:
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    array: Array = tensor.numpy().view(dtype)
    return Tensor(*torch_values(name, array.shape, ArrayValues(array)), key=key, label=label)
