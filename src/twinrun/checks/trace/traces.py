"""The traces of one launch. Steps stay on disk: memory holds a few numbers for each."""

from array import array
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.checks.trace import records
from twinrun.checks.trace.records import Header, Operand, Site, Step, TensorLayout
from twinrun.probe.tracer.writer import SUFFIX, VERSION

_MOST_MATCHES = 64
_MOST_CACHED_STEPS = 4096
_NUMBER = TensorLayout("number", 8, (), None, "cpu")
_decode_record = msgspec.json.Decoder(records.TraceRecord).decode
_decode_step = msgspec.json.Decoder(Step).decode


class At(NamedTuple):
    """One step of one process."""

    trace: "Trace"
    number: int

    @property
    def step(self) -> Step:
        return self.trace.step(self.number)

    @property
    def site(self) -> Site:
        return self.trace.sites[self.trace.site_numbers[self.number]]

    @property
    def run(self) -> int:
        """How many times its site had run before."""
        return self.trace.earlier_runs[self.number]

    def twin(self, other: "Trace") -> "At | None":
        """The same run of the same site, so that extra steps elsewhere shift nothing."""
        runs = other.runs_of(self.site.key)
        return At(other, runs[self.run]) if self.run < len(runs) else None

    def is_twin(self, other: "At") -> bool:
        return self.site.key == other.site.key and self.run == other.run


class Trace:
    """One process's steps, as far as they are whole."""

    def __init__(self, path: Path, reader: "_Reader") -> None:
        self.path = path
        self.sites: list[Site] = []
        self.site_numbers = array("I")
        self.earlier_runs = array("I")
        self.exits = array("I")
        """The steps by which values left torch."""
        self.draws = array("I")
        self.meetings: dict[str, int] = {}
        self.gaps: list[str] = []
        self.failures: list[str] = []
        self.used_compile = False
        self.cut = False
        self._reader = reader
        self._layouts: list[TensorLayout] = []
        self._starts = array("Q")
        self._runs: dict[int, array[int]] = {}
        self._digests, self._digest_steps = array("Q"), array("I")
        self._cache: dict[int, Step] = {}
        with path.open("rb") as file:
            try:
                self.header = decode_versioned(file.readline(1 << 16), Header, path, VERSION)
            except ValueError:
                raise TwinrunError(
                    f"{path} is cut short or is not a trace. Check for free space, and use a new "
                    "--dir."
                ) from None
            self.rank = self.header.rank
            self._index(file)

    def __len__(self) -> int:
        return len(self._starts)

    def step(self, number: int) -> Step:
        if number not in self._cache:
            if len(self._cache) >= _MOST_CACHED_STEPS:
                self._cache.clear()
            self._cache[number] = _decode_step(self._reader.line(self.path, self._starts[number]))
        return self._cache[number]

    def layout(self, operand: Operand) -> TensorLayout:
        return self._layouts[operand.layout] if operand.layout >= 0 else _NUMBER

    def runs_of(self, key: int) -> "array[int]":
        return self._runs.get(key) or array("I")

    def rename_sites(self, keys: dict[int, int]) -> None:
        self.sites = [replace(site, key=keys.get(site.key, site.key)) for site in self.sites]
        self._runs = {keys.get(key, key): runs for key, runs in self._runs.items()}

    def count(self, kind: records.Kind) -> int:
        return sum(len(self.runs_of(key)) for key in {s.key for s in self.sites if s.kind == kind})

    def makers_of(self, digest: int) -> Iterator[At]:
        """Steps with such an output: the earliest and the latest, if there are very many."""
        digests, steps = self._by_digest
        wanted = np.uint64(digest)
        found = steps[digests.searchsorted(wanted) : digests.searchsorted(wanted, "right")]
        if len(found) > 2 * _MOST_MATCHES:
            found = np.concatenate([found[:_MOST_MATCHES], found[-_MOST_MATCHES:]])
        return (At(self, number) for number in found.tolist())

    @cached_property
    def _by_digest(self) -> tuple[np.ndarray, np.ndarray]:
        digests = np.asarray(self._digests, np.uint64)
        order = digests.argsort(kind="stable")
        return digests[order], np.asarray(self._digest_steps)[order]

    def _index(self, file: BinaryIO) -> None:
        start, ended = file.tell(), False
        for line in file:
            try:
                record = _decode_record(line)
                if isinstance(record, Step):
                    self._add_step(record, start)
                else:
                    self._add(record)
            except (msgspec.DecodeError, UnicodeDecodeError, IndexError, OverflowError):
                self.cut = True
                return
            start += len(line)
            ended = isinstance(record, records.End)
        self.cut = not ended and not self.header.worker

    def _add_step(self, step: Step, start: int) -> None:
        site, number = self.sites[step.site], len(self._starts)
        for operand in (*step.inputs, *step.outputs):
            if operand.step >= number or operand.layout >= len(self._layouts):
                raise IndexError("a step refers to a record that is not there")
        for output in step.outputs:
            if output.digest is not None:
                self._digests.append(output.digest)
                self._digest_steps.append(number)
        runs = self._runs[site.key]
        self._starts.append(start)
        self.site_numbers.append(step.site)
        self.earlier_runs.append(len(runs))
        runs.append(number)
        detail = step.detail
        if site.kind in ("exit", "save") or (detail and detail.number):
            self.exits.append(number)
        if detail and detail.seed is not None:
            self.draws.append(number)
        if detail and detail.meeting:
            self.meetings[detail.meeting] = number

    def _add(self, record: records.TraceRecord) -> None:
        match record:
            case Site():
                self.sites.append(record)
                self._runs.setdefault(record.key, array("I"))
            case TensorLayout():
                self._layouts.append(record)
            case records.Rank():
                self.rank = record.rank
            case records.Gap():
                self.gaps.append(record.what)
            case records.Failure():
                self.failures.append(record.error)
            case records.Compiled():
                self.used_compile = True


class _Reader:
    """One open file for a whole launch, which may have had thousands of workers."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: BinaryIO | None = None

    def line(self, path: Path, start: int) -> bytes:
        if self._file is None or path is not self._path:
            self.close()
            self._path, self._file = path, path.open("rb", buffering=2048)
        self._file.seek(start)
        return self._file.readline()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


class LaunchTraces:
    """Every process of one launch, by rank and then in the order in which they began."""

    def __init__(self, folder: Path) -> None:
        self._reader = _Reader()
        try:
            traces = [Trace(path, self._reader) for path in folder.glob(f"*{SUFFIX}")]
        except OSError as error:
            raise TwinrunError(
                f"cannot read the trace {error.filename}: {error.strerror}. Use a new --dir."
            ) from None
        self.traces = sorted(traces, key=lambda trace: (trace.rank or 0, trace.header.started))

    def makers_of(self, digest: int | None) -> list[At]:
        if digest is None:
            return []
        return [at for trace in self.traces for at in trace.makers_of(digest)]

    def participant(self, meeting: str, rank: int) -> At | None:
        """That rank's part in a collective."""
        ours = (t for t in self.traces if t.rank == rank and meeting in t.meetings)
        return next((At(trace, trace.meetings[meeting]) for trace in ours), None)

    def close(self) -> None:
        self._reader.close()
