"""Switches that may make launches agree, and the catalogue of them."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from twinrun.base.errors import TwinrunError, suggestion

Need = Literal["torch", "cuda", "inductor", "mkl", "ranks", "xla", "vllm", "triton", "transformers"]


class Control(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    cures: str = ""
    env: dict[str, str] = {}
    env_words: dict[str, str] = {}
    """Words added to variables that hold lists, such as XLA_FLAGS."""
    library_env: dict[str, dict[str, str]] = {}
    """More variables, by the library that reads them. They are set, and not read back."""
    overwrites: tuple[str, ...] = ()
    """Variables that a library sets for itself under this control."""
    flags: dict[str, bool | str] = {}
    """Attributes that the probe sets, by dotted path, once their package is imported."""
    hook: str | None = None
    """A key of the probe's `HOOKS`."""
    args: tuple[str, ...] = ()
    """Added to the end of the command."""
    vars: dict[str, str] = {}
    """New values for a plan's placeholders."""
    needs: tuple[Need, ...] = ()
    """It cannot matter to a job that does not use all of these."""
    python: tuple[str, ...] = ()
    """Lines that do in a script what `hook` does from outside."""
    python_in_parallel: tuple[str, ...] = ()
    """The same for a job with ranks or workers, which `python` would harm."""
    opt_in: str | None = None
    """Why the search leaves it out unless asked."""
    instead_of: str | None = None
    """The control that it stands in for, if that one crashes the job."""
    fills_with_nan: bool = False
    """Whether it can make a job that reads uninitialised memory look cured."""
    cost: str | None = None
    source: str | None = None
    edition: int = 1
    """The edition of the search that it came with."""
    first_env: dict[str, str] | None = None
    """Its `env` in the first edition, if that was another."""

    def in_edition(self, edition: int) -> "Control":
        """A folder of launches keeps the controls that it began with, so that its stages resume."""
        if edition > 1:
            return self
        return msgspec.structs.replace(self, env=self.first_env or self.env, library_env={})

    @property
    def needs_probe(self) -> bool:
        """Whether it does nothing at all in a process that the probe does not reach."""
        return bool(self.hook or self.flags) and not (self.env or self.env_words)

    def clash_with(self, other: "Control") -> str | None:
        """A setting to which the two give different values."""
        for ours, theirs in ((self.env, other.env), (self.vars, other.vars)):
            if key := next((key for key in ours if theirs.get(key, ours[key]) != ours[key]), None):
                return key
        return None


@cache
def catalogue() -> Mapping[str, Control]:
    """The built-in controls by name, the likelier and cheaper cures first."""
    tables = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
    return {name: msgspec.convert({"name": name, **t}, Control) for name, t in tables.items()}


def find_controls(names: Iterable[str], own: Iterable[Control] = ()) -> tuple[Control, ...]:
    """The controls of these names, to be used together. The user's `own` hide the catalogue's."""
    known = {**catalogue(), **{control.name: control for control in own}}
    found = []
    for name in dict.fromkeys(names):
        if name not in known:
            raise TwinrunError(f"there is no control named '{name}'. {suggestion(name, known)}")
        found.append(known[name])
    for first, second in combinations(found, 2):
        if key := first.clash_with(second):
            raise TwinrunError(
                f"the controls {first.name} and {second.name} give {key} different values. "
                "Use one at a time."
            )
    return tuple(found)
