"""A plan: the job that `bisect` launches, the user's own controls, and the stages to try."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from twinrun.base.documents import Document
from twinrun.base.errors import TwinrunError, suggestion
from twinrun.checks.bisect.history import SearchTrial
from twinrun.contract import Contract, Criteria, make_criteria
from twinrun.launching.controls import Control, find_controls
from twinrun.launching.options import LaunchOptions, as_command, parse_duration

PLAN_VERSION = 1
_BUILT_IN_PLACEHOLDERS = ("out", "port", "name")

# YAML's words stay text. In TOML and JSON a float is refused: 1.10 would reach the job as 1.1.
Word = str | int
Name = Annotated[str, Meta(min_length=1)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _OwnControl(_Table, frozen=True):
    vars: dict[str, Word] = {}
    args: tuple[Word, ...] = ()
    env: dict[str, Word] = {}

    def __post_init__(self) -> None:
        if not (self.vars or self.args or self.env):
            raise ValueError("a control changes nothing; give it vars, args or env")


class _Stage(_Table, frozen=True):
    name: Name
    controls: tuple[str, ...] = ()


class _PlanFile(_Table, frozen=True):
    command: tuple[Word, ...]
    version: Annotated[int, Meta(ge=1)] = PLAN_VERSION
    scope: str | None = None
    contract: Name | None = None
    contract_sha256: str | None = None
    launches: Annotated[int, Meta(ge=2)] | None = None
    timeout: str | float | None = None
    wrapper: tuple[Word, ...] = ()
    vars: dict[str, Word] = {}
    env: dict[str, Word] = {}
    collect: tuple[Name, ...] = ()
    outputs: str | None = None
    manifest: dict[str, str | int | bool] | None = None
    controls: dict[Name, _OwnControl] = {}
    stages: tuple[_Stage, ...] = msgspec.field(default=(), name="stage")


@dataclass(frozen=True)
class Plan:
    """Everything that `bisect` is asked, from a file or from the command line alone."""

    command: tuple[str, ...]
    criteria: Criteria
    options: LaunchOptions
    launches: int | None = None
    vars: dict[str, str] = dataclasses.field(default_factory=dict)
    own: tuple[Control, ...] = ()
    """Controls that the user defined or asked for."""
    added: tuple[str, ...] = ()
    """Those of them that were given as `--control`."""
    stages: tuple[SearchTrial, ...] = ()
    """With none, the catalogue is searched."""
    scope: str | None = None
    path: Path | None = None
    contract_path: Path | None = None


def load_plan(path: Path, criteria: Criteria, options: LaunchOptions) -> Plan:
    """Read and check a plan. Launch options given beside it take the place of its own."""
    document = Document.read(
        path, "plan", as_typed=("command", "wrapper", "vars", "env", "controls")
    )
    if not isinstance(document.data, dict):
        raise TwinrunError(f"{path} holds no table of settings. Start it with the command.")
    document.require_version(PLAN_VERSION)
    written = document.convert(_PlanFile)
    try:
        own = tuple(_as_control(name, control) for name, control in written.controls.items())
        folder = path.expanduser().parent
        contract = folder / os.path.expanduser(written.contract) if written.contract else None
        _check_vars(written, own)
        return Plan(
            command=as_command(_words(written.command)),
            criteria=_with_contract(criteria, contract, written.contract_sha256),
            options=_with_options(written, folder, options),
            launches=written.launches,
            vars=_texts(written.vars),
            own=own,
            stages=_stages(written, own),
            scope=written.scope,
            path=path,
            contract_path=contract,
        )
    except TwinrunError as error:
        raise TwinrunError(f"{path}: {error}") from None


def _words(words: tuple[Word, ...]) -> tuple[str, ...]:
    return tuple(os.path.expanduser(w) if w.startswith("~/") else w for w in map(str, words))


def _texts(table: dict[str, Word]) -> dict[str, str]:
    return dict(zip(table, _words(tuple(table.values())), strict=True))


def _as_control(name: str, control: _OwnControl) -> Control:
    LaunchOptions(env=_texts(control.env))  # Checks the variables' names.
    return Control(
        name, env=_texts(control.env), args=_words(control.args), vars=_texts(control.vars)
    )


def _check_vars(written: _PlanFile, own: tuple[Control, ...]) -> None:
    """A value that reaches no command would make a control count as tried when it was not."""
    added = [word for control in own for word in control.args]
    words = _words((*written.wrapper, *written.command, *added))
    for key in written.vars:
        if key in _BUILT_IN_PLACEHOLDERS:
            raise TwinrunError(f"twinrun fills {{{key}}} itself. Give the var another name.")
        if not any(f"{{{key}}}" in word for word in words):
            raise TwinrunError(f"the var '{key}' is not used. Put {{{key}}} in the command.")
    for control in own:
        for key in control.vars.keys() - written.vars.keys():
            advice = suggestion(key, written.vars) if written.vars else "Give it a default there."
            raise TwinrunError(f"the control {control.name} sets '{key}', not in vars. {advice}")


def _stages(written: _PlanFile, own: tuple[Control, ...]) -> tuple[SearchTrial, ...]:
    trials: dict[str, SearchTrial] = {}
    for stage in written.stages:
        if stage.name in trials:
            raise TwinrunError(f"two stages are named {stage.name}. Rename one.")
        try:
            controls = find_controls(stage.controls, own)
        except TwinrunError as error:
            raise TwinrunError(f"in the stage {stage.name}, {error}") from None
        trials[stage.name] = SearchTrial(
            tuple(each.name for each in controls), "planned", stage.name
        )
    return tuple(trials.values())


def _with_contract(criteria: Criteria, path: Path | None, sha256: str | None) -> Criteria:
    if path is not None:
        all_files = criteria.contract.all_files
        if criteria.contract != Contract(all_files=all_files):
            raise TwinrunError("it names a contract, and other limits were given too. Keep one.")
        named = make_criteria(path, all_files=all_files)
        criteria = dataclasses.replace(criteria, contract=named.contract, cautions=named.cautions)
    if sha256 not in (None, criteria.contract.sha256):
        raise TwinrunError(
            f"the contract's digest is {criteria.contract.sha256}, not the one in "
            "contract_sha256. Restore the contract, or accept it by updating that key."
        )
    return criteria


def _with_options(written: _PlanFile, folder: Path, given: LaunchOptions) -> LaunchOptions:
    timeout = None if written.timeout is None else parse_duration(written.timeout)
    collect = (Path(os.path.abspath(folder / os.path.expanduser(p))) for p in written.collect)
    if written.manifest is not None and "path" not in written.manifest:
        raise TwinrunError('the manifest has no path. Add one, such as path = "manifest.json".')
    return dataclasses.replace(
        given,
        env={**_texts(written.env), **given.env},
        collect=given.collect or tuple(collect),
        outputs=given.outputs or written.outputs,
        manifest=written.manifest,
        wrapper=given.wrapper or _words(written.wrapper),
        timeout=given.timeout or timeout,
    )
