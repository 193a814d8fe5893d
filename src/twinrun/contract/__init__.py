"""The limits that rows are judged by."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from twinrun.base.documents import Document
from twinrun.base.errors import TwinrunError
from twinrun.contract.classic import SECTIONS, ClassicContract
from twinrun.contract.detections import DetectionRule
from twinrun.contract.globs import GlobIndex
from twinrun.contract.globs import matches as matches
from twinrun.contract.globs import may_match_inside as may_match_inside
from twinrun.contract.maps import MapEntry
from twinrun.contract.rules import Rule as Rule
from twinrun.contract.table import ContractTable

_FEW_RULES = 8
"""Up to so many are quicker to try in turn than to look up."""


class Contract(ContractTable, frozen=True, dict=True):
    version: Literal[1] = 1
    scope: str | None = None
    rules: tuple[Rule, ...] = msgspec.field(default=(), name="rule")
    detections: DetectionRule | None = None
    all_files: bool = False
    maps: tuple[MapEntry, ...] = msgspec.field(default=(), name="map")

    @property
    def sha256(self) -> str:
        """A digest of the meaning: layout, comments and file format do not change it."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()

    @property
    def judges(self) -> list[str]:
        """The judges that it names, in the order in which they claim rows."""
        named = dict.fromkeys(rule.judge for rule in self.rules if rule.judge)
        return ["detections", *named] if self.detections else list(named)

    @property
    def has_limits(self) -> bool:
        """Whether it lets some values differ, by a limit or a judge."""
        return bool(self.judges) or any(rule.limits for rule in self.rules)

    def rule_for(self, name: str) -> Rule:
        return self.rule_at(self.rule_index(name))

    def rule_index(self, name: str) -> int | None:
        return next(iter(self.rules_fitting(name)), None)

    def rules_fitting(self, name: str) -> Iterable[int]:
        if len(self.rules) > _FEW_RULES:
            return self._globs.fitting(name)
        return (index for index, rule in enumerate(self.rules) if matches(name, rule.match))

    @cached_property
    def _globs(self) -> GlobIndex:
        return GlobIndex([rule.match for rule in self.rules])

    def rule_at(self, index: int | None) -> Rule:
        return EXACT if index is None else self.rules[index]


EXACT = Rule()
ContractLike = str | os.PathLike[str] | Mapping[str, Any]
Renames = Mapping[str, str] | Iterable[tuple[str, str]]


class Caution(NamedTuple):
    """Something that a verdict must not be read without."""

    caveat: str
    """A few words, for the first line; empty where the warning is enough."""
    warning: str
    """The whole of it, with the next step."""

    @classmethod
    def of(cls, caveat: str, rest: str = "") -> "Caution":
        """Its warning is the caveat, and then `rest`."""
        return cls(caveat, caveat + rest)


@dataclass(frozen=True)
class Criteria:
    """Everything that decides verdicts: the contract, and the options that sit on top of it."""

    contract: Contract = field(default_factory=Contract)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    allow_dtype_change: bool = False
    equal_nan: bool = False
    warn_of_nans: bool = True
    """Off where the caller reports NaNs that stay in place by itself."""
    cautions: tuple[Caution, ...] = field(default=(), compare=False)
    """Slips in the contract or the options. Every comparison reports them."""
    flags: tuple[str, ...] = field(default=(), compare=False)
    """The options that it was made from, for a command to paste. A dict for a contract has none."""

    def selects(self, name: str) -> bool:
        included = not self.include or any(matches(name, glob) for glob in self.include)
        return included and not any(matches(name, glob) for glob in self.exclude)


def make_criteria(
    contract: ContractLike | None = None,
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    allow_dtype_change: bool = False,
    judge: str | Iterable[str] = (),
    all_files: bool = False,
    rename: Renames = (),
    **limits: float | None,
) -> Criteria:
    """Criteria from the options that every judging command and function shares."""
    given = {key: float(limit) for key, limit in limits.items() if limit is not None}
    judges = _several(judge)
    cautions: list[Caution] = []
    if contract is None:
        loaded = Contract(rules=_rules_of_options(judges, given))
    elif options := [*given, *(["judge"] if judges else [])]:
        raise TwinrunError(
            f"a contract and {', '.join(options)} were both given. "
            "Move the limits into the contract."
        )
    else:
        loaded, cautions = _load(contract)
    names = list(rename.items() if isinstance(rename, Mapping) else rename)
    renames = [Document({"from": a, "to": b}, "--rename").convert(MapEntry) for a, b in names]
    loaded = replace(loaded, all_files=loaded.all_files or all_files, maps=(*loaded.maps, *renames))
    cautions += [
        Caution.of(f"{key} = {getattr(rule, key):g} can never fail", f". Tighten rule {number}")
        for number, rule in enumerate(loaded.rules, 1)
        for key in rule.void_limits
    ]
    include, exclude = _several(include), _several(exclude)
    flags = as_flags(
        contract=[os.fspath(contract)] if isinstance(contract, str | os.PathLike) else [],
        **{key: [repr(limit)] for key, limit in given.items()},
        judge=judges,
        include=include,
        exclude=exclude,
        rename=names,
        allow_dtype_change=[()] if allow_dtype_change else [],
        all_files=[()] if all_files else [],
    )
    return Criteria(
        loaded, include, exclude, allow_dtype_change, cautions=tuple(cautions), flags=flags
    )


def as_flags(**options: Iterable[str | Iterable[str]]) -> tuple[str, ...]:
    """Each option comes with the word, or the words, of each time that it is given."""
    return tuple(
        word
        for name, uses in options.items()
        for words in uses
        for word in (f"--{name.replace('_', '-')}", *_several(words))
    )


def _several(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _rules_of_options(judges: Iterable[str], limits: dict[str, float]) -> tuple[Rule, ...]:
    """A rule for each `GLOB=NAME`, then one for all other rows: the limits, and a bare NAME."""
    by_glob: dict[str, str] = {}
    for text in judges:
        glob, _, name = text.rpartition("=")
        if by_glob.setdefault(glob or "*", name) != name:
            raise TwinrunError(
                f"--judge names both {by_glob[glob or '*']} and {name} for the same rows. "
                "Give each its own, as in --judge 'GLOB=NAME'."
            )
    rest: dict[str, Any] = limits | ({"judge": by_glob.pop("*")} if "*" in by_glob else {})
    tables = [{"match": glob, "judge": name} for glob, name in by_glob.items()]
    return tuple(
        Document(table, "--judge" if "judge" in table else "the limits").convert(Rule)
        for table in (*tables, rest)
        if table
    )


def _load(source: ContractLike) -> tuple[Contract, list[Caution]]:
    if isinstance(source, Mapping):
        document = Document.of(source, "the contract")
    else:
        document = Document.read(Path(source), "contract")
    data, cautions = document.data, []
    if not isinstance(data, dict) or not data:
        raise TwinrunError(f"{document.source} holds no rules. Add a [[rule]], or leave it out.")
    if isinstance(data.get("contract"), dict):  # A whole report, ours or classic.
        document.data = data["contract"]
        if "rows" not in data and (outside := ", ".join(key for key in data if key != "contract")):
            caveat = "what lies outside [contract] is ignored"
            warning = f"in {document.source}, {caveat}: {outside}. Remove the line [contract]"
            cautions.append(Caution(caveat, warning))
    if document.data.get("scope") is None:  # As a classic report says that it has none.
        document.data.pop("scope", None)
    document.require_version(1)
    if document.data.keys() & SECTIONS:
        classic = document.convert(ClassicContract)
        rules = tuple(Document(rule, document.source).convert(Rule) for rule in classic.rules())
        return Contract(scope=classic.scope, rules=rules), cautions
    return document.convert(Contract), cautions
