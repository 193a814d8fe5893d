"""What each node of a pickle is: a container, a number, a tensor, or of no interest."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from twinrun.sources import nests
from twinrun.sources.formats.pickles.dtensors import shard_place
from twinrun.sources.formats.pickles.machine import (
    Blob,
    Global,
    Persistent,
    PickledDict,
    Reduce,
    called,
)
from twinrun.sources.formats.pickles.numpy_arrays import is_text, scalar_key
from twinrun.sources.nests import INLINE, Branch
from twinrun.tensors.tensor import ShardPlace

_BUILTINS = ("builtins", "__builtin__")
_SETTINGS = {
    *("set", "frozenset", "slice", "range", "xrange", "getattr", "bytes", "bytearray"),
    *("device", "dtype", "_get_layout", "encode", "getLogger"),
}
_SETTING_MODULES = (*_BUILTINS, "torch", "torch.serialization", "numpy", "_codecs", "logging")
_TEXT_MODULES = ("pathlib", "pathlib._local", "datetime", "re", "uuid")
_DICTS = ("OrderedDict", "defaultdict", "Counter")
_NUMPY_BUILDERS = ("_reconstruct", "_frombuffer", "scalar", "_mareconstruct")
_TORCH_WRAPPERS = (
    *("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_buffer"),
    *("_rebuild_device_tensor_from_cpu_tensor", "_rebuild_device_tensor_from_numpy"),
    *("_rebuild_xla_tensor", "Parameter"),
)


class TorchLeaf(Struct, frozen=True):
    node: Reduce | Persistent
    is_shard: bool = False
    place: ShardPlace | None = None


class NumpyLeaf(Struct, frozen=True):
    node: Reduce


def expand(node: Any) -> Any:
    kind = type(node)
    if kind is Reduce:
        return _expand_call(node)
    if kind is PickledDict:
        return _dict(node.pairs())
    if kind in (list, tuple):
        return nests.sequence(node)
    if kind in (bool, int, float):
        return nests.number(node)
    if kind is Persistent:
        return None if type(node.id) is tuple and node.id[:1] == ("module",) else TorchLeaf(node)
    if kind is Blob:
        return nests.RawBytes(node)
    if kind in (bytes, Global):
        return _spell(node)
    return node if kind in (TorchLeaf, NumpyLeaf, str) else None


def _expand_call(call: Reduce) -> Any:
    if type(call.callee) is not Global:
        return _object(call)
    module, name = call.callee.module, call.callee.name
    package = module.partition(".")[0]
    if package == "torch" and (name.startswith("_rebuild") or name in _TORCH_WRAPPERS):
        return _torch_tensor(call)
    if package == "numpy" and name in _NUMPY_BUILDERS:
        return _numpy_array(call)
    if package == "PIL" and type(call.state) is list:
        return NumpyLeaf(call)
    if name in _SETTINGS and module in _SETTING_MODULES:
        return _setting(call)
    if (module, name) == ("array", "_array_reconstructor"):
        return NumpyLeaf(call)
    return _spell(call) if module in _TEXT_MODULES else _known_class(call, module, name)


def _setting(call: Reduce) -> Any:
    match called(call), call.args:
        case "set" | "frozenset", args:
            members = args[0] if args and type(args[0]) is list else call.items
            return (
                TorchLeaf(call) if any(map(_is_tensor, members[:64])) else nests.unordered(members)
            )
        case "encode", (data, *_):
            is_long = type(data) is Blob or (type(data) is str and len(data) > nests.SHORT_BYTES)
            return nests.RawBytes(call) if is_long else _spell(call)
        case "bytearray", (data, *_):
            return _inline(data)
    return None if called(call) in ("getattr", "getLogger") else _spell(call)


def _spell(node: Any, depth: int = 0) -> str:
    """A setting, such as a dtype, a path or a date, as text."""
    if type(node) is Global:
        return f"{node.module}.{node.name}"
    if type(node) is not Reduce or depth > 1:
        return nests.spell(node)
    if called(node) == "encode" or called(node).endswith("Path"):
        return nests.spell(_plain_key(node))
    values = [*node.args[:8], *(node.state.flat[:8] if type(node.state) is PickledDict else ())]
    spelled = ", ".join(_spell(value, depth + 1) for value in values)
    return spelled if called(node) in ("device", "dtype") else f"{called(node)}({spelled})"


def _known_class(call: Reduce, module: str, name: str) -> Any:
    match module, name, call.args:
        case "torch.storage", "_load_from_bytes", _:
            return TorchLeaf(call)
        case _, "complex", (float(real), float(imaginary)) if module in _BUILTINS:
            return nests.number(complex(real, imaginary))
        case "torch", "Size", (sizes,):
            return _inline(sizes)
        case _, _, (tuple(fields), PickledDict()) if module == "torch.return_types":
            return _inline(fields)
        case "torch.jit._pickle", _, (wrapped, *_):
            return _inline(wrapped)
        case "copyreg" | "copy_reg", "_reconstructor", (cls, _, base):  # Protocols 0 and 1.
            plain = replace(call, callee=cls, args=())
            return _expand_call(plain) if base is None else _object(plain, base)
        case "collections", "deque", _:
            return _inline(call.items)
        case "jax._src.array", "_reconstruct_array", (builder, tuple(args), state, _):
            return _inline(Reduce(builder, args, state))
    return _plain_dict(call) if module == "collections" and name in _DICTS else _object(call)


def _inline(node: Any) -> Branch:
    return Branch([(INLINE, node)])


def _dict(pairs: list[tuple[Any, Any]], sifted: int = 0) -> Branch:
    return Branch(((_plain_key(key), value) for key, value in pairs), sifted)


def _plain_key(key: Any) -> Any:
    """NumPy scalars, enums and paths are named by their values, as they are in memory."""
    if type(key) is not Reduce or not key.args:
        return key
    if called(key) == "scalar":
        return scalar_key(key)
    if called(key).endswith("Path") and all(type(part) is str for part in key.args[:64]):
        return "/".join(key.args[:64]).replace("//", "/")
    if called(key) == "encode" and type(key.args[0]) is str:
        return key.args[0].encode("latin-1", "replace")
    return key.args[0] if len(key.args) == 1 else key.args


def _plain_dict(call: Reduce) -> Branch:
    """Its state is left out: a state dict keeps its version numbers there."""
    pairs = PickledDict(call.flat).pairs()
    match call.args:
        case (PickledDict() as table,):
            pairs += table.pairs()
        case (list(listed),):  # As Python 2 wrote an OrderedDict.
            pairs += [tuple(pair) for pair in listed if type(pair) is list and len(pair) == 2]
            return _dict(pairs, len(listed))
    return _dict(pairs)


def _object(call: Reduce, base: Any = None) -> Branch:
    """An instance of an unknown class, as its items, its attributes and its arguments."""
    children = [*_dict(PickledDict(call.flat).pairs()).children]
    if call.items:
        children.append((INLINE, call.items))
    if base is not None:
        children.append((INLINE, base))
    # A transformers ModelOutput holds each tensor as an item, an attribute and an argument.
    items = {(key, id(value)) for key, value in children if type(key) is str}
    state = _state(call.state) + (call.keywords.pairs() if call.keywords else [])
    named = [
        (key, value)
        for key, value in state
        if type(key) is not str or (key, id(value)) not in items
    ]
    children += nests.attributes(named)
    if not children:
        return _inline(call.args)
    held = {id(value) for _, value in children}
    children += [pair for pair in enumerate(call.args) if id(pair[1]) not in held]
    return Branch(children, len(call.args) + len(state) - len(named))


def _state(state: Any) -> list[tuple[Any, Any]]:
    match state:
        case None:
            return []
        case PickledDict():
            return state.pairs()
        case (PickledDict() | None as attributes, PickledDict() as slots):
            return _state(attributes) + slots.pairs()
    return [(INLINE, state)]


def _torch_tensor(call: Reduce) -> Any:
    name = called(call)
    match name, call.args:
        case "_rebuild_parameter_with_state", (inner, _, _, state):
            return _with_attached(inner, _state(state))
        case _, (inner, *_) if name in _TORCH_WRAPPERS:
            return _inline(inner)
        case "_rebuild_from_type" | "_rebuild_from_type_v2", (builder, _, tuple(args), state):
            inner = Reduce(builder, args)
            if called(inner) != "_rebuild_wrapper_subclass":
                return _with_attached(inner, _state(state))
            return _wrapper_subclass(inner, _state(state))
        case "_rebuild_nested_tensor", (_, _, _, _):
            return Branch(zip(("values", "sizes", "strides", "offsets"), call.args, strict=True))
        case "_rebuild_njt", (PickledDict() as parts,):
            return Branch(
                [pair for pair in parts.pairs() if type(pair[1]) is Reduce], len(parts.flat)
            )
    return TorchLeaf(call)


def _is_tensor(node: Any) -> bool:
    return called(node).startswith("_rebuild")


def _with_attached(tensor: Any, attributes: list[tuple[Any, Any]]) -> Branch:
    """A tensor, and the tensors set on it as attributes, such as its scale."""
    attached = [pair for pair in attributes if _is_tensor(pair[1])]
    return Branch([(INLINE, tensor), *attached], len(attributes))


def _wrapper_subclass(call: Reduce, attributes: list[tuple[Any, Any]]) -> Branch:
    """Such a tensor has no storage: its values are in the tensors among its attributes."""
    for name, value in attributes:
        if name == "_local_tensor" and type(value) is Reduce:
            spec = next((value for name, value in attributes if name == "_spec"), None)
            leaf = TorchLeaf(value, is_shard=True, place=shard_place(call, spec))
            return Branch([(INLINE, leaf)], len(attributes))
    if any(_is_tensor(value) for _, value in attributes):
        return Branch(attributes)
    return Branch([(INLINE, TorchLeaf(call))], len(attributes))


def _numpy_array(call: Reduce) -> Any:
    match call.state:
        case (*_, list(objects)) if called(call) == "_reconstruct":
            is_scalar = call.state[1:2] == ((),) and len(objects) == 1
            if objects and not is_scalar and all(map(is_text, objects)):
                return Branch([(INLINE, NumpyLeaf(call))], len(objects) // 16)
            return _inline(objects[0] if is_scalar else objects)
    return NumpyLeaf(call)
