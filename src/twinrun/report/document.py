"""The one document that every command produces, and its JSON form."""

import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from twinrun.base.atomic import working_folder
from twinrun.base.errors import TwinrunError
from twinrun.base.version import VERSION
from twinrun.base.versioned import decode_versioned
from twinrun.contract import Contract, Criteria
from twinrun.report.bisect import BISECT_VERDICTS, BisectFindings, BisectStatus
from twinrun.report.detections import FrameDetections, detections_verdict
from twinrun.report.engine import EngineFindings
from twinrun.report.evidence import SkippedItem
from twinrun.report.locate import Layer, LocateFindings
from twinrun.report.maps import SuggestedMap
from twinrun.report.noise import NoiseFindings
from twinrun.report.rows import Row, Summary
from twinrun.report.stages import NextCommand, Stage, repeat_verdict
from twinrun.report.trace import Divergence, TraceFindings
from twinrun.report.verdict import Verdict, gravest

SCHEMA_VERSION = 1
Command = Literal["compare", "engine", "repeat", "bisect", "trace", "locate"]


class SettingChange(Struct, frozen=True):
    """A version, device or variable that differs between the launches that made the two sides."""

    name: str
    baseline: str | None
    candidate: str | None


class Report(Struct, kw_only=True):
    """What a command measured, and its verdict. Read it; twinrun alone builds it."""

    schema_version: int = SCHEMA_VERSION
    command: Command
    verdict: Verdict = "inconclusive"
    """Derived from the findings below, as is `summary`."""
    summary: Summary = Summary()
    scope: str | None = None
    contract: Contract = Contract()
    contract_sha256: str
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    excluded: int = 0
    """Rows left out by `include` and `exclude`."""
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """What the verdict does not say, in phrases short enough for the first line."""
    errors: list[str] = field(default_factory=list)
    """What stopped part of the work. With any, the report cannot pass."""
    versions: dict[str, str]
    host: str
    created: str
    working_directory: str
    """What the report's relative paths start from."""
    command_line: tuple[str, ...] = ()
    """The words of a `compare` from the terminal, which advice extends into the next command."""
    baseline: str | None = None
    candidate: str | None = None
    reference: str | None = None
    rows: list[Row] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    """Files that hold no tensors."""
    skipped: list[SkippedItem] = field(default_factory=list)
    suggested_map: SuggestedMap | None = None
    suggested_contract: str | None = None
    """A table to add, when failing outputs look like detections."""
    setting_changes: list[SettingChange] = field(default_factory=list)
    next_command: NextCommand | None = None
    """After a failed comparison of two scripts' launches."""
    detections: list[FrameDetections] = field(default_factory=list)
    noise: NoiseFindings | None = None
    engine: EngineFindings | None = None
    stages: list[Stage] = field(default_factory=list)
    status: BisectStatus | None = None
    minimal_controls: list[str] | None = None
    bisect: BisectFindings | None = None
    first_divergence: Divergence | None = None
    trace: TraceFindings | None = None
    first_difference: Divergence | None = None
    layers: list[Layer] = field(default_factory=list)
    locate: LocateFindings | None = None

    def __post_init__(self) -> None:
        self.summary = Summary.of(self.rows)
        self.verdict = gravest([*self._verdicts(), "error" if self.errors else None])

    def _verdicts(self) -> list[Verdict | None]:
        outputs = [*(row.verdict for row in self.rows), detections_verdict(self.detections)]
        match self.command:
            case "compare":
                return outputs
            case "locate":
                return [self.locate.verdict, *outputs] if self.locate else []
            case "engine":
                return [self.engine.verdict if self.engine else None]
            case "repeat":
                return [repeat_verdict(self.stages)]
            case "bisect":
                return [BISECT_VERDICTS[self.status]]
            case "trace":
                return [self.trace.verdict if self.trace else None]

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """So that `assert twinrun.compare(a, b)` is not a check that cannot fail."""
        return self.passed

    def __repr__(self) -> str:
        return f"<twinrun.Report {self.command}: {self.verdict}, {len(self.rows)} rows>"


def new_report(command: Command, criteria: Criteria, **findings: Any) -> Report:
    """A report stamped with the criteria and with where and when it was made."""
    return Report(
        command=command,
        scope=criteria.contract.scope,
        contract=criteria.contract,
        contract_sha256=criteria.contract.sha256,
        include=criteria.include,
        exclude=criteria.exclude,
        versions={
            "twinrun": VERSION,
            "python": platform.python_version(),
            "numpy": _numpy_version(),
        },
        host=platform.node(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        working_directory=working_folder() or "",
        **findings,
    )


@cache
def _numpy_version() -> str:
    """From `numpy/version.py` alone: NumPy, or importlib.metadata, would take far longer."""
    package: Any = find_spec("numpy")
    spec: Any = PathFinder.find_spec("version", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return str(module.version)


def has_only_errors(report: Report) -> bool:
    """Whether the command stopped before it found anything."""
    findings = report.rows or report.stages or report.engine or report.bisect or report.trace
    return bool(report.errors) and not (findings or report.locate)


S = TypeVar("S", bound=Struct)


def amend(original: S, **changes: Any) -> S:
    """A changed copy of a report or a row, with its derived fields worked out again."""
    return type(original)(**{**msgspec.structs.asdict(original), **changes})


def strict_json(document: Any) -> bytes:
    """Indented JSON in which a number that is not finite is null."""
    try:
        compact = msgspec.json.encode(document)
    except UnicodeEncodeError:
        compact = msgspec.json.encode(_encodable(msgspec.to_builtins(document)))
    return msgspec.json.format(compact, indent=1) + b"\n"


def _encodable(value: Any) -> Any:
    """File names that are not UTF-8 reach Python as lone surrogates, which JSON cannot carry."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def read_report(path: Path) -> Report:
    try:
        stored = decode_versioned(path.read_bytes(), dict, path, SCHEMA_VERSION, "schema_version")
        report = msgspec.convert(stored, Report)
    except OSError as error:
        raise TwinrunError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise TwinrunError(
            f"{path} is not a twinrun report ({error}). Give a file written by --json."
        ) from None
    if fault := _contradiction(stored, report):
        raise TwinrunError(f"{path} was changed after twinrun wrote it: {fault}. Use the original.")
    return report


def _contradiction(stored: dict[str, Any], report: Report) -> str | None:
    if report.passed and stored.get("verdict") != "pass":
        return "it did not pass, but no longer holds what failed"
    if msgspec.convert(stored.get("summary", {}), Summary) != report.summary:
        return "its summary does not count the rows that it holds"
    if odd := set(_rule_indexes(stored)) - {None, *range(len(report.contract.rules))}:
        return f"a row names rule {odd.pop()}, which its contract lacks"
    return None


def _rule_indexes(value: Any) -> Iterator[object]:
    """Rows also lie inside an engine's trials and a stage's comparisons."""
    if isinstance(value, dict) and {"status", "rule"} <= value.keys():
        yield value["rule"]
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _rule_indexes(inner)
