"""Flattening nested containers to dotted keys, the same way in memory and in pickles."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from msgspec import Struct
from zlib_ng import zlib_ng

from twinrun.sources import limits
from twinrun.sources.entries import Entry, Text
from twinrun.tensors.dtypes import Array
from twinrun.tensors.lazy import np
from twinrun.tensors.tensor import Skipped, Tensor

SHORT_BYTES = 64
_MOST_STRINGS = 10_000
INLINE = object()
"""In place of a child's key: the child adds nothing to the name."""
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_NUMBER_TYPES = frozenset((bool, int, float, complex))
_PLAIN_KEYS = (float, complex, bytes, type(None))


class Branch(Struct):
    children: Iterable[tuple[Any, Any]]
    sifted: int = 0
    """How many objects were looked at to find the children. They count against the limit."""


class Numbers(Struct, frozen=True):
    """A Python number, or a list of nothing else, which makes one row."""

    array: Array
    label: str | None = None


class RawBytes(Struct, frozen=True):
    """Bytes, or a string, so long that they may be data."""

    data: Any


def skipped_bytes(content: Tensor, key: str) -> Skipped:
    return Skipped("", key, None, "it is raw bytes or a long string", content)


def plain_entry(leaf: Numbers | str, key: str) -> Entry:
    if isinstance(leaf, str):
        return Text(key, leaf)
    tensor = Tensor.from_array(leaf.array, key=key)
    tensor.is_number = bool(key)
    tensor.label = leaf.label
    return tensor


def number(value: complex) -> Numbers:
    if not isinstance(value, int) or -(1 << 63) <= value < 1 << 64:
        return Numbers(np.array(value))
    words = value.to_bytes(8 * (value.bit_length() // 64 + 1), "little", signed=True)
    return Numbers(np.frombuffer(words, "<u8"), "a wide integer, compared as 64-bit words")


def sequence(items: Sequence[Any]) -> Numbers | Branch:
    types = set(map(type, items))
    if types and types <= _NUMBER_TYPES:
        array = np.array(items)
        # NumPy rounds large integers that stand among floats.
        may_round = int in types and array.dtype.kind not in "biu"
        if not (may_round and any(type(item) is int and abs(item) > 1 << 53 for item in items)):
            return Numbers(array)
    return Branch(enumerate(items))


def unordered(members: Collection[Any]) -> Branch:
    """A set, as one string."""
    return Branch([(INLINE, f"{{{', '.join(sorted(map(spell, members)))}}}")], len(members))


def attributes(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """An object's attributes. A torch module's get the names that its state dict has."""
    return [(INLINE if name in MODULE_TABLES else name, value) for name, value in pairs]


def spell(key: Any, depth: int = 0) -> str:
    """A key as text that is the same in every process, and of bounded length."""
    if isinstance(key, str):
        return key
    if isinstance(key, int):
        return repr(key) if key.bit_length() <= 4096 else "<int>"
    if isinstance(key, _PLAIN_KEYS):
        return repr(key)
    if isinstance(key, tuple) and depth < 2 and len(key) <= 16:
        return f"({', '.join(spell(part, depth + 1) for part in key)})"
    return f"<{type(key).__name__}>"


Expand = Callable[[Any], Any]
"""A node's meaning: a Branch, None for what is of no interest, or else a leaf."""


def flatten(root: Any, expand: Expand) -> list[tuple[str, Any]]:
    """Every leaf with its dotted key. Keys that would clash are spelled as subscripts."""
    walk = _Walk(expand)
    walk.visit(root, "", ())
    if walk.later_strings:
        walk.strings.append(("later strings", f"CRC-32 {walk.later_strings:08x}"))
    counts = Counter(key for key, _, _ in walk.leaves)
    return [
        (key if counts[key] == 1 else _subscripts(parts), leaf) for key, parts, leaf in walk.leaves
    ] + walk.strings


def _subscripts(parts: tuple[Any, ...]) -> str:
    return "".join(f"[{part!r}]" if isinstance(part, str) else f"[{spell(part)}]" for part in parts)


class _Walk:
    def __init__(self, expand: Expand) -> None:
        self.expand = expand
        self.leaves: list[tuple[str, tuple[Any, ...], Any]] = []
        self.strings: list[tuple[str, Any]] = []
        """Apart from the leaves, so that they change no tensor's name."""
        self.later_strings = 0
        """A checksum of those that are too many to keep."""
        self.ancestors: set[int] = set()
        self.containers = self.objects = self.characters = 0

    def visit(self, node: Any, key: str, parts: tuple[Any, ...]) -> None:
        self.objects += 1
        self.characters += len(key)
        limits.OBJECTS.check(self.objects)
        limits.NAME_CHARACTERS.check(self.characters)
        if id(node) in self.ancestors or (meaning := self.expand(node)) is None:
            return
        if type(meaning) is str:
            if len(self.strings) < _MOST_STRINGS:
                self.strings.append((key, meaning))
            else:
                self.characters += len(meaning) // 64
                text = f"{key}={meaning}\0".encode(errors="surrogatepass")
                self.later_strings = zlib_ng.crc32(text, self.later_strings)
            return
        if not isinstance(meaning, Branch):
            if isinstance(meaning, Numbers):  # One long list may be referred to many times.
                self.objects += meaning.array.size // 16
            self.leaves.append((key, parts, meaning))
            limits.TENSORS.check(len(self.leaves))
            return
        self.containers += 1
        self.objects += meaning.sifted
        self.ancestors.add(id(node))
        limits.CONTAINERS.check(self.containers)
        limits.OBJECTS.check(self.objects)
        limits.NESTING.check(len(self.ancestors))
        for part, child in meaning.children:
            if part is INLINE:
                self.visit(child, key, parts)
            else:
                self.visit(child, f"{key}.{spell(part)}" if parts else spell(part), (*parts, part))
        self.ancestors.remove(id(node))


def join_keys(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner
