"""The traces of one launch. Steps stay on disk: memory holds a few numbers for each."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.checks.trace import records
from twinrun.checks.trace.pages import PAGE_STEPS, Pages, Reader
from twinrun.checks.trace.records import Detail, Header, Operand, Site, Step, TensorLayout
from twinrun.probe.tracer.writer import SUFFIX, VERSION

_MOST_MATCHES = 64
_RECENT_STEPS = 1024
_DIGEST_BITS = 2**64 - 1
_NUMBER = TensorLayout("number", 8, (), None, "cpu")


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
        return bisect_left(self.trace.runs_of(self.site.key), self.number)

    def twin(self, other: "Trace") -> "At | None":
        """The same run of the same site, so that extra steps elsewhere shift nothing."""
        runs = other.runs_of(self.site.key)
        return At(other, runs[self.run]) if self.run < len(runs) else None

    def is_twin(self, other: "At") -> bool:
        return self.site.key == other.site.key and self.run == other.run


class Trace:
    """One process's steps, as far as they are whole."""

    def __init__(self, path: Path, reader: Reader) -> None:
        self.path = path
        self.sites: list[Site] = []
        self.layouts = {-1: _NUMBER}
        self.site_numbers = array("I")
        self.first_outputs = array("I")
        """Where each step's outputs begin in the next two."""
        self.digests = array("Q")
        """All bits are set for an output that was not read."""
        self.whole = bytearray()
        """Whether the output left nothing of an earlier write in its storage."""
        self.draws = array("I")
        self.meetings: dict[str, int] = {}
        self.gaps: list[str] = []
        self.failures: list[str] = []
        self.used_compile = False
        self.cut = False
        self._runs: dict[int, array[int]] = {}
        self._runs_by_site: dict[int, array[int]] = {}
        self._number_steps = array("I")
        self._pages = Pages(path, reader)
        self.step = lru_cache(_RECENT_STEPS)(self._checked_step)
        with path.open("rb", buffering=1 << 17) as file:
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
        return len(self.site_numbers)

    def reads(self, number: int) -> records.StepReads:
        """Quicker than `step`, and unchecked."""
        page, place = divmod(number, PAGE_STEPS)
        return records.decode_reads(self._pages[page][place])

    def _checked_step(self, number: int) -> Step:
        page, place = divmod(number, PAGE_STEPS)
        try:
            step = records.decode_step(self._pages[page][place])
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._damage(f"step {number:,} cannot be read") from None
        firsts = self.first_outputs
        for operand in step.inputs + step.outputs:
            writer = operand.step
            is_written = writer < 0 or (
                writer < number and 0 <= operand.slot < firsts[writer + 1] - firsts[writer]
            )
            if not is_written or operand.layout not in self.layouts:
                raise self._damage(f"step {number:,} refers to something that is not there")
        return step

    def _damage(self, what: str) -> TwinrunError:
        return TwinrunError(f"the trace {self.path} is damaged: {what}. Use a new --dir.")

    def layout(self, operand: Operand) -> TensorLayout:
        return self.layouts[operand.layout]

    def runs_of(self, key: int) -> "array[int]":
        return self._runs.get(key) or array("I")

    def twin_ops(self, other: "Trace") -> Sequence[int]:
        """For each step of one of torch's own ops, its twin. Otherwise -1."""
        twins = np.full(len(self), -1, np.int32)
        for key in {site.key for site in self.sites if site.kind == "op"}:
            ours, theirs = self.runs_of(key), other.runs_of(key)
            twins[np.asarray(ours[: len(theirs)])] = theirs[: len(ours)]
        return twins.data

    def rename_sites(self, keys: dict[int, int]) -> None:
        self.sites = [replace(site, key=keys.get(site.key, site.key)) for site in self.sites]
        self._runs = {keys.get(key, key): runs for key, runs in self._runs.items()}

    def steps_of(self, *kinds: records.Kind) -> list[int]:
        keys = {site.key for site in self.sites if site.kind in kinds}
        return [number for key in keys for number in self.runs_of(key)]

    @cached_property
    def exits(self) -> list[int]:
        """The steps by which values left torch."""
        return sorted([*self.steps_of("exit", "save"), *self._number_steps])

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
        digests = np.asarray(self.digests)
        order = digests.argsort(kind="stable")
        counts = np.diff(self.first_outputs, append=len(digests))
        return digests[order], np.arange(len(self), dtype=np.uint32).repeat(counts)[order]

    def _index(self, file: BinaryIO) -> None:
        """In one loop with no call for the usual step, as there may be millions."""
        start, number, record = file.tell(), 0, None
        decode = records.decode_record
        runs_by_site, digests, whole = self._runs_by_site, self.digests, self.whole
        try:
            for line in file:
                record = decode(line)
                if type(record) is records.StepResults:
                    runs = runs_by_site[record.site]
                    if not number % PAGE_STEPS:
                        self._pages.starts.append(start)
                    self.first_outputs.append(len(whole))
                    for output in record.outputs:
                        digest = -1 if output.digest is None else output.digest
                        digests.append(digest & _DIGEST_BITS)
                        whole.append(output.step < 0)
                    if record.detail:
                        self._add_detail(record.detail, number)
                    self.site_numbers.append(record.site)
                    runs.append(number)
                    number += 1
                else:
                    self._add(record)
                start += len(line)
        except (msgspec.DecodeError, UnicodeDecodeError, LookupError):
            self.cut = True  # The line is damaged, or refers to a site that is not there.
        self._pages.starts.append(start)
        self.cut = self.cut or not (isinstance(record, records.End) or self.header.worker)

    def _add_detail(self, detail: Detail, number: int) -> None:
        if detail.number:
            self._number_steps.append(number)
        if detail.seed is not None:
            self.draws.append(number)
        if detail.meeting:
            self.meetings[detail.meeting] = number

    def _add(self, record: records.TraceRecord) -> None:
        match record:
            case Site():
                self._runs_by_site[len(self.sites)] = self._runs.setdefault(record.key, array("I"))
                self.sites.append(record)
            case TensorLayout():
                self.layouts[len(self.layouts) - 1] = record
            case records.Rank():
                self.rank = record.rank
            case records.Gap():
                self.gaps.append(record.what)
            case records.Failure():
                self.failures.append(record.error)
            case records.Compiled():
                self.used_compile = True
            case records.End(numbered=int(written)):
                if written != len(self) + len(self.sites) + len(self.layouts) - 1:
                    raise self._damage("lines were lost or added")


class LaunchTraces:
    """Every process of one launch, by rank and then in the order in which they began."""

    def __init__(self, folder: Path) -> None:
        self._reader = Reader()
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
