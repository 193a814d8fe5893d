"""TOML, JSON and YAML: parsing each, and finding the line that holds a key."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from twinrun.base.unique_keys import RepeatedKeyError, load_json

KeyPath = list[str | int]


class Syntax(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    """Raises ValueError."""
    line_of: Callable[[str, KeyPath], int | None]


def syntax_of(path: Path, as_typed: Collection[str]) -> Syntax:
    match path.suffix.lower():
        case ".json":
            return Syntax("JSON", load_json, _yaml_line)  # JSON is YAML too.
        case ".yaml" | ".yml":
            return Syntax("YAML", partial(_parse_yaml, as_typed=as_typed), _yaml_line)
        case _:
            return Syntax("TOML", tomllib.loads, _toml_line)


def _toml_line(text: str, path: KeyPath) -> int | None:
    """tomllib keeps no positions, so find the fewest lines that hold the key."""
    lines = [line + "\n" for line in text.split("\n")]

    def holds_key(count: int) -> bool:
        try:
            value: Any = tomllib.loads("".join(lines[:count]))
            for step in path:
                value = value[step]
        except tomllib.TOMLDecodeError:  # Cut inside a value of several lines.
            return count < len(lines) and holds_key(count + 1)
        except (LookupError, TypeError):
            return False
        return True

    with suppress(RecursionError):
        if (line := bisect_left(range(len(lines) + 1), True, key=holds_key)) <= len(lines):
            return line
    return None


def _yaml_line(text: str, path: KeyPath) -> int | None:
    import yaml

    try:
        node: Any = yaml.compose(text.expandtabs(), yaml.SafeLoader)
        for step in path:
            if isinstance(step, int):
                start = node = node.value[step]
            else:
                start, node = next(entry for entry in node.value if entry[0].value == step)
    except (yaml.YAMLError, LookupError, StopIteration):  # A key that was merged in has no line.
        return None
    return int(start.start_mark.line) + 1


def _parse_yaml(text: str, as_typed: Collection[str]) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: Any) -> Any:
            tables = node.value if isinstance(node, yaml.MappingNode) else ()
            _keep_as_text([value for key, value in tables if str(key.value) in as_typed])
            return super().construct_document(node)

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value]
            for place, (key, _) in enumerate(node.value):
                if key.value in keys[:place]:
                    problem = str(RepeatedKeyError(key.value))
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            return super().construct_mapping(node, deep)

    # YAML 1.1 reads 1e-3 as text.
    exponent_form = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent_form, list("-+.0123456789"))
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f" (at line {error.problem_mark.line + 1})" if error.problem_mark else ""
        hint = "; put a glob that starts with * in quotes" if "alias" in str(error) else ""
        raise ValueError(f"{error.problem}{line}{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from None


def _keep_as_text(nodes: list[Any]) -> None:
    seen = set()  # Aliases can nest without end.
    while nodes:
        if (node := nodes.pop()) in seen:
            continue
        seen.add(node)
        if node.id == "mapping":
            nodes += [part for entry in node.value for part in entry]
        elif node.id == "sequence":
            nodes += node.value
        elif node.value and not node.tag.endswith(":merge"):
            node.tag = "tag:yaml.org,2002:str"
