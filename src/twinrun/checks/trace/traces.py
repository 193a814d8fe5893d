"""The traces of one launch. Steps stay on disk: memory holds a few numbers for each."""

import os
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
from twinrun.checks.trace.records import Detail, Header, Operand, Site, Step, TensorLayout
from twinrun.probe.tracer.writer import SUFFIX, VERSION

_MOST_MATCHES = 64
_PAGE_STEPS, _MOST_PAGES = 32, 128
_DIGEST_BITS = 2**64 - 1
_NUMBER = TensorLayout("number", 8, (), None, "cpu")
_decoder = msgspec.json.Decoder(records.TraceRecord)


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
        self.layouts = {-1: _NUMBER}
        self.site_numbers = array("I")
        self.earlier_runs = array("I")
        self.draws = array("I")
        self.meetings: dict[str, int] = {}
        self.gaps: list[str] = []
        self.failures: list[str] = []
        self.used_compile = False
        self.cut = False
        self._reader = reader
        self._page_starts = array("Q")
        self._runs: dict[int, array[int]] = {}
        self._runs_by_site: dict[int, array[int]] = {}
        self._number_steps = array("I")
        self._digests, self._digest_steps = array("Q"), array("I")
        self._pages: dict[int, list[Step]] = {}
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
        return len(self.site_numbers)

    def step(self, number: int) -> Step:
        """Steps are decoded a page at a time, since a search mostly goes to the one before."""
        page = number // _PAGE_STEPS
        if page not in self._pages:
            if len(self._pages) >= _MOST_PAGES:
                self._pages.clear()
            text = self._reader.read(self.path, *self._page_starts[page : page + 2])
            self._pages[page] = [each for each in _decoder.decode_lines(text) if type(each) is Step]
        return self._pages[page][number % _PAGE_STEPS]

    def layout(self, operand: Operand) -> TensorLayout:
        return self.layouts[operand.layout]

    def runs_of(self, key: int) -> "array[int]":
        return self._runs.get(key) or array("I")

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
        digests = np.asarray(self._digests, np.uint64)
        order = digests.argsort(kind="stable")
        return digests[order], np.asarray(self._digest_steps)[order]

    def _index(self, file: BinaryIO) -> None:
        """In one loop with no call for the usual step, as there may be millions."""
        start, number, record = file.tell(), 0, None
        runs_by_site, layouts = self._runs_by_site, self.layouts
        try:
            for line in file:
                record = _decoder.decode(line)
                if type(record) is Step:
                    for operand in record.inputs + record.outputs:
                        if operand.step >= number or operand.layout not in layouts:
                            raise IndexError
                    runs = runs_by_site[record.site]
                    if not number % _PAGE_STEPS:
                        self._page_starts.append(start)
                    for output in record.outputs:
                        if output.digest is not None:
                            self._digests.append(output.digest & _DIGEST_BITS)
                            self._digest_steps.append(number)
                    if record.detail:
                        self._add_detail(record.detail, number)
                    self.site_numbers.append(record.site)
                    self.earlier_runs.append(len(runs))
                    runs.append(number)
                    number += 1
                else:
                    self._add(record)
                start += len(line)
        except (msgspec.DecodeError, UnicodeDecodeError, LookupError):
            self.cut = True  # The line is damaged, or refers to a record that is not there.
        self._page_starts.append(start)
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


class _Reader:
    """One open file for a whole launch, which may have had thousands of workers."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: BinaryIO | None = None

    def read(self, path: Path, start: int, stop: int) -> bytes:
        if self._file is None or path is not self._path:
            self.close()
            self._path, self._file = path, path.open("rb", buffering=0)
        return os.pread(self._file.fileno(), stop - start, start)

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
