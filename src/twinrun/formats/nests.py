"""Flattening nested containers to dotted keys, the same way in memory and in pickles."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinrun.dtypes import Array
from twinrun.formats import limits
from twinrun.tensor import Tensor

RAW_BYTES = object()
"""A leaf for bytes so long that they may be data. They are not compared, and the user is told."""
SHORT_BYTES = 64
INLINE = object()
"""In place of a child's key: the child adds nothing to the name."""
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
_NUMBER_TYPES = frozenset((bool, int, float, complex))
_PLAIN_KEYS = (float, complex, bytes, type(None))


@dataclass(slots=True)
class Branch:
    children: Iterable[tuple[Any, Any]]


@dataclass(frozen=True, slots=True)
class Numbers:
    """A Python number, or a list of nothing else, which makes one row."""

    array: Array
    label: str | None = None

    def tensor(self, key: str) -> Tensor:
        tensor = Tensor.from_array(self.array, key=key)
        tensor.is_number = bool(key)
        tensor.label = self.label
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
        exact = array.dtype.kind in "biu" or not any(
            type(item) is int and abs(item) > 1 << 53 for item in items
        )
        if exact:
            return Numbers(array)
    return Branch(enumerate(items))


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
"""A node's meaning: a Branch, None for what holds no numbers, or else a leaf."""


def flatten(root: Any, expand: Expand) -> list[tuple[str, Any]]:
    """Every leaf with its dotted key. Keys that would clash are spelled as subscripts."""
    walk = _Walk(expand)
    walk.visit(root, "", ())
    counts = Counter(key for key, _, _ in walk.leaves)
    return [
        (key if counts[key] == 1 else _subscripts(parts), leaf) for key, parts, leaf in walk.leaves
    ]


def _subscripts(parts: tuple[Any, ...]) -> str:
    return "".join(f"[{part!r}]" if isinstance(part, str) else f"[{spell(part)}]" for part in parts)


class _Walk:
    def __init__(self, expand: Expand) -> None:
        self.expand = expand
        self.leaves: list[tuple[str, tuple[Any, ...], Any]] = []
        self.ancestors: set[int] = set()
        self.objects = self.characters = 0

    def visit(self, node: Any, key: str, parts: tuple[Any, ...]) -> None:
        self.objects += 1
        self.characters += len(key)
        limits.OBJECTS.check(self.objects)
        limits.NAME_CHARACTERS.check(self.characters)
        if id(node) in self.ancestors or (meaning := self.expand(node)) is None:
            return
        if not isinstance(meaning, Branch):
            if isinstance(meaning, Numbers):  # One long list may be referred to many times.
                self.objects += meaning.array.size // 16
            self.leaves.append((key, parts, meaning))
            limits.TENSORS.check(len(self.leaves))
            return
        self.ancestors.add(id(node))
        limits.NESTING.check(len(self.ancestors))
        for part, child in meaning.children:
            if part is INLINE:
                self.visit(child, key, parts)
            else:
                self.visit(child, f"{key}.{spell(part)}" if parts else spell(part), (*parts, part))
        self.ancestors.remove(id(node))


def join_keys(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner else outer or inner
