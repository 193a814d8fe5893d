"""Reading the TOML, JSON and YAML files that people type, into strict types."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.base.syntaxes import KeyPath, Syntax, syntax_of
from twinrun.base.versioned import require_known_version

T = TypeVar("T")
_DEEPEST = 5  # No document nests deeper, and YAML aliases can nest without end.


class Document:
    """Parsed data that remembers its text, so that a complaint can give the line."""

    def __init__(
        self, data: Any, source: str, syntax: Syntax | None = None, text: str = ""
    ) -> None:
        self.data = data
        self.source = source
        self._syntax = syntax
        self._text = text

    @classmethod
    def of(cls, table: Mapping[str, Any], source: str) -> "Document":
        """A copy of a table made in Python, whose numbers may be NumPy's or torch's."""

        def plain(value: Any) -> Any:
            if isinstance(value, Mapping):
                return dict(value)
            return value.tolist() if hasattr(value, "tolist") else str(value)

        return cls(msgspec.to_builtins(table, enc_hook=plain), source)

    @classmethod
    def read(cls, path: Path, what: str, as_typed: Collection[str] = ()) -> "Document":
        """Parse by suffix, TOML by default. `what` names the file's role in messages.

        Under the top-level keys `as_typed`, YAML's bare words stay text: 0010 is not 8.
        """
        try:
            raw = path.expanduser().read_bytes()
            text = raw.decode(json.detect_encoding(raw))
        except OSError as error:
            raise TwinrunError(
                f"cannot read the {what} {path}: {error.strerror}. Check the path."
            ) from None
        except UnicodeDecodeError as error:
            line = raw.count(b"\n", 0, error.start) + 1
            raise TwinrunError(f"{path}, line {line}: not UTF-8. Save it as UTF-8.") from None
        syntax = syntax_of(path, as_typed)
        try:
            return cls(syntax.parse(text), str(path), syntax, text)
        except (ValueError, RecursionError) as error:
            raise TwinrunError(
                f"{path} is not valid {syntax.name}: {error}. Fix the {what}."
            ) from None

    def require_version(self, newest: int) -> None:
        require_known_version(self.source, self.data.get("version"), newest)

    def convert(self, kind: type[T]) -> T:
        # In YAML, a limit whose number was forgotten would read as no limit.
        if blank := next((place for place, value in _entries(self.data) if value is None), None):
            raise TwinrunError(
                f"{self._at(blank)}: {blank[-1]} has no value. Give one, or remove it."
            )
        try:
            return msgspec.convert(self.data, kind)
        except msgspec.ValidationError as error:
            raise TwinrunError(self._explain(str(error), kind)) from None

    def _explain(self, complaint: str, kind: type) -> str:
        cause, _, place = complaint.partition(" - at `$")
        steps = [key or int(index) for key, index in re.findall(r"\.(\w+)|\[(\d+)]", place)]
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            cause = f"unknown key '{unknown[1]}'. {_where_it_belongs(unknown[1], kind, place)}"
            steps.append(unknown[1])
        elif steps:
            cause = f"{place.strip('.`')}: {cause[0].lower()}{cause[1:]}".replace(" | null", "")
            if re.search(r"expected `(float|int|bool)`, got `str`", cause):
                cause += ". Write it without quotes, like 0.03 or true."
            elif cause.endswith("expected `array`, got `object`"):
                cause += f". Make it a list; in TOML, write [[{steps[-1]}]]."
        return f"{self._at(steps)}: {cause}"

    def _at(self, steps: KeyPath) -> str:
        line = self._syntax.line_of(self._text, steps) if self._syntax and steps else None
        return f"{self.source}, line {line}" if line else self.source


def _entries(data: Any, above: tuple[str | int, ...] = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every value with its place, in the order written."""
    if isinstance(data, dict | list) and len(above) < _DEEPEST:
        for step, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield [*above, step], value
            yield from _entries(value, (*above, step))


def _where_it_belongs(key: str, kind: type, place: str) -> str:
    top = _keys(kind, "")
    if key in top:
        return "It belongs at the top of the file, above the first table."
    if not place and (homes := [table for table in top if key in _keys(kind, f".{table}")]):
        return f"It belongs inside a '{homes[0]}' table."
    return suggestion(key, _keys(kind, place))


def _keys(kind: type, place: str) -> list[str]:
    """The keys that the struct at `place`, a msgspec path, accepts."""

    def struct_in(node: Any) -> Any:
        if isinstance(node, msgspec.inspect.StructType) or node is None:
            return node
        inner = getattr(node, "types", None) or [
            getattr(node, "item_type", None) or getattr(node, "value_type", None)
        ]
        return next(filter(None, map(struct_in, inner)), None)

    struct = struct_in(msgspec.inspect.type_info(kind))
    for key in re.findall(r"\.(\w+)", place):
        struct = struct_in(next(f.type for f in struct.fields if f.encode_name == key))
    return [field.encode_name for field in struct.fields] if struct else []
