"""A pickle reader that imports nothing and calls nothing: it only notes what was asked for.

`pickle.Unpickler` with a restricted `find_class` would still hash the file's keys, set
attributes on our objects, allocate whatever a length field says, and hold every array in memory.
"""

import codecs
import gc
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

from msgspec import Struct

from twinrun.sources import limits
from twinrun.sources.entries import Refusal, damaged
from twinrun.sources.nests import SHORT_BYTES

_LONGEST_HELD_TEXT = 4096
_LONGEST_LINE = 16 << 20


class Global(Struct, frozen=True):
    module: str
    name: str


class PickledDict(Struct, eq=False):
    """A dict, as keys and values in turn, so that no key is ever hashed."""

    flat: list[Any]

    def pairs(self) -> list[tuple[Any, Any]]:
        return list(zip(self.flat[::2], self.flat[1::2], strict=True))

    def get(self, name: str) -> Any:
        return next((value for key, value in self.pairs() if key == name), None)


class Reduce(Struct, eq=False):
    """An object that the pickle would have built, with all that it would have been given."""

    callee: Any
    args: tuple[Any, ...]
    state: Any = None
    keywords: PickledDict | None = None
    items: list[Any] = []
    flat: list[Any] = []


class Persistent(Struct, eq=False):
    id: Any


class Blob(Struct, frozen=True):
    """Long bytes or text, left where they lie."""

    offset: int
    size: int
    is_text: bool


def called(node: Any) -> str:
    """The bare name of what a node calls, or nothing."""
    return node.callee.name if type(node) is Reduce and type(node.callee) is Global else ""


def field_of(node: Any, name: str) -> Any:
    """An attribute of a pickled object, or None."""
    state = node.state if type(node) is Reduce else None
    return state.get(name) if type(state) is PickledDict and len(state.flat) <= 128 else None


def unwrap_size(node: Any) -> Any:
    """The sizes in a `torch.Size`. Any other node is returned as it is."""
    return node.args[0] if called(node) == "Size" and node.args else node


class Machine:
    """Reads the pickles of one stream in turn. The limits are for all of them together."""

    def __init__(self, stream: BinaryIO, end: int, limit: limits.FileLimit | None = None) -> None:
        self.stream = stream
        self.read = stream.read
        self.end = end
        self.seen: list[Persistent] = []
        """Every persistent id so far."""
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.held = 0
        self.limit = limit or limits.PICKLE_STEPS
        self.steps = iter(range(self.limit.most))

    def load(self) -> Any:
        """The pickle at the stream's position."""
        # Nothing made here is garbage yet, and scanning it doubles the time of a long pickle.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return self._run()
        except (LookupError, ValueError, TypeError, AttributeError, struct.error):
            raise damaged("its pickle is damaged or cut short") from None
        finally:
            self.stack, self.marks, self.memo = [], [], {}
            if was_collecting:
                gc.enable()

    def _run(self) -> Any:
        read, push, pushers, actions = self.read, self.stack.append, _PUSHERS, _ACTIONS
        for _ in self.steps:
            code = read(1)
            if pusher := pushers.get(code):
                push(pusher(self))
            elif code == b".":
                return self.stack.pop()
            else:
                actions[code](self)
        raise self.limit.refusal()

    def take(self, size: int) -> bytes:
        self.held += size
        limits.PICKLE_BYTES.check(self.held)
        data = self.read(size)
        if len(data) != size:
            raise ValueError
        return data

    def count(self, width: int) -> int:
        # A short read leaves the stream at its end, which the next instruction finds.
        return int.from_bytes(self.read(width), "little")

    def line(self) -> bytes:
        line = self.stream.readline(_LONGEST_LINE)
        self.held += len(line)
        limits.PICKLE_BYTES.check(self.held)
        if not line.endswith(b"\n"):
            raise ValueError
        return line[:-1]

    def blob(self, size: int, is_text: bool) -> Blob:
        offset = self.stream.tell()
        if offset + size > self.end:
            raise ValueError
        self.stream.seek(offset + size)
        return Blob(offset, size, is_text)

    def binary(self, width: int) -> bytes | Blob:
        size = self.count(width)
        return self.take(size) if size <= SHORT_BYTES else self.blob(size, False)

    def text(self, width: int) -> str | Blob:
        size = self.count(width)
        if size > _LONGEST_HELD_TEXT:
            return self.blob(size, True)
        return self.take(size).decode("utf-8", "surrogatepass")

    def python2_string(self, width: int) -> str | Blob:
        size = self.count(width)
        if size > _LONGEST_HELD_TEXT:
            return self.blob(size, False)
        return self.take(size).decode("latin-1")

    def decimal(self) -> int:
        line = self.line()
        return line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L"))

    def pop(self, count: int) -> list[Any]:
        items = self.stack[-count:]
        if len(items) < count:
            raise ValueError
        del self.stack[-count:]
        return items

    def marked(self) -> list[Any]:
        start = self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def discard(self) -> None:
        (self.marks if self.marks and self.marks[-1] == len(self.stack) else self.stack).pop()

    def remember(self, index: int) -> None:
        self.memo[index] = self.stack[-1]

    def named_global(self) -> Global:
        return _global(self.line().decode(), self.line().decode())

    def persistent(self, identity: Any) -> Persistent:
        self.seen.append(Persistent(identity))
        return self.seen[-1]

    def append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target if type(target) is list else target.items).extend(items)

    def set_items(self, flat: list[Any]) -> None:
        self.stack[-1].flat.extend(_even(flat))

    def build(self) -> None:
        state = self.stack.pop()
        self.stack[-1].state = state


def _even(flat: list[Any]) -> list[Any]:
    if len(flat) % 2:
        raise ValueError
    return flat


def _global(module: Any, name: Any) -> Global:
    if type(module) is not str or type(name) is not str:
        raise ValueError
    if module.endswith("joblib.numpy_pickle"):  # Its arrays lie between the instructions.
        raise Refusal("joblib's files are not supported. Use pickle.dump, or --exclude.")
    return Global(module, name)


def _call(callee: Any, args: Any, keywords: Any = None) -> Reduce:
    if type(args) is not tuple or not (keywords is None or type(keywords) is PickledDict):
        raise ValueError
    return Reduce(callee, args, None, keywords, [], [])


def _instance(callee: Any, *args: Any) -> Reduce:
    return Reduce(callee, args)


_SET = Global("builtins", "set")
_Step = Callable[[Machine], Any]

# The instructions are described in the standard library's `pickletools`.
_PUSHERS: dict[bytes, _Step] = {
    b"N": lambda m: None,
    b"\x88": lambda m: True,
    b"\x89": lambda m: False,
    b"K": lambda m: m.read(1)[0],
    b"M": lambda m: m.count(2),
    b"J": lambda m: int.from_bytes(m.read(4), "little", signed=True),
    b"\x8a": lambda m: int.from_bytes(m.take(m.count(1)), "little", signed=True),
    b"\x8b": lambda m: int.from_bytes(m.take(m.count(4)), "little", signed=True),
    b"I": Machine.decimal,
    b"L": Machine.decimal,
    b"G": lambda m: struct.unpack(">d", m.read(8))[0],
    b"F": lambda m: float(m.line()),
    b"\x8c": lambda m: m.text(1),
    b"X": lambda m: m.text(4),
    b"\x8d": lambda m: m.text(8),
    b"V": lambda m: m.line().decode("raw-unicode-escape"),
    b"U": lambda m: m.python2_string(1),
    b"T": lambda m: m.python2_string(4),
    b"S": lambda m: codecs.decode(m.line()[1:-1], "unicode-escape"),
    b"C": lambda m: m.binary(1),
    b"B": lambda m: m.binary(4),
    b"\x8e": lambda m: m.binary(8),
    b"\x96": lambda m: m.binary(8),
    b")": lambda m: (),
    b"\x85": lambda m: (m.stack.pop(),),
    b"\x86": lambda m: tuple(m.pop(2)),
    b"\x87": lambda m: tuple(m.pop(3)),
    b"t": lambda m: tuple(m.marked()),
    b"]": lambda m: [],
    b"l": Machine.marked,
    b"}": lambda m: PickledDict([]),
    b"d": lambda m: PickledDict(_even(m.marked())),
    b"\x8f": lambda m: Reduce(_SET, ()),
    b"\x91": lambda m: Reduce(_SET, (m.marked(),)),
    b"2": lambda m: m.stack[-1],
    b"h": lambda m: m.memo[m.read(1)[0]],
    b"j": lambda m: m.memo[m.count(4)],
    b"g": lambda m: m.memo[int(m.line()) & 0xFFFFFFFF],
    b"c": Machine.named_global,
    b"\x93": lambda m: _global(*m.pop(2)),
    b"R": lambda m: _call(*m.pop(2)),
    b"\x81": lambda m: _call(*m.pop(2)),
    b"\x92": lambda m: _call(*m.pop(3)),
    b"i": lambda m: _instance(m.named_global(), *m.marked()),
    b"o": lambda m: _instance(*m.marked()),
    b"Q": lambda m: m.persistent(m.stack.pop()),
    b"P": lambda m: m.persistent(m.line()),
}
_ACTIONS: dict[bytes, _Step] = {
    b"\x80": lambda m: m.read(1),  # The protocol's number.
    b"\x95": lambda m: m.read(8),  # A frame's length.
    b"\x98": lambda m: None,  # Marks a buffer as read-only.
    b"(": lambda m: m.marks.append(len(m.stack)),
    b"0": Machine.discard,
    b"1": Machine.marked,
    b"q": lambda m: m.remember(m.read(1)[0]),
    b"r": lambda m: m.remember(m.count(4)),
    b"p": lambda m: m.remember(int(m.line()) & 0xFFFFFFFF),
    b"\x94": lambda m: m.remember(len(m.memo)),
    b"a": lambda m: m.append(m.pop(1)),
    b"e": lambda m: m.append(m.marked()),
    b"\x90": lambda m: m.append(m.marked()),
    b"s": lambda m: m.set_items(m.pop(2)),
    b"u": lambda m: m.set_items(m.marked()),
    b"b": Machine.build,
}
