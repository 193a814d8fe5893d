"""What the processes of a launch reported, and what that proves about its controls."""

import linecache
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from twinrun.base.errors import TwinrunError
from twinrun.base.versioned import decode_versioned
from twinrun.launching.controls import Control, Need
from twinrun.probe.startup import RECEIPT_VERSION, RECEIPTS, SHUFFLE

NEEDS: dict[Need, str] = {
    "torch": "no torch",
    "cuda": "no CUDA",
    "inductor": "no torch.compile",
    "mkl": "no MKL",
    "ranks": "one rank",
    "xla": "no XLA",
    "vllm": "no vLLM",
    "triton": "no Triton",
    "transformers": "no transformers",
}


class Receipt(Struct, frozen=True, kw_only=True):
    """What one process reported. If it was killed, only the fields up to `imported` are known."""

    version: int
    host: str
    pid: int
    started: float
    forked: bool
    script: str
    rank: int | None
    world_size: int | None
    finished: bool
    uses: tuple[str, ...]
    worker: bool = False
    """Whether it was forked, or spawned by `multiprocessing`."""
    rank_variable: str | None = None
    imported: tuple[str, ...] | None = None
    """Some libraries. None in the first edition, which wrote only NumPy and torch down early."""
    ran_other_programs: bool = True
    problems: dict[str, list[str]] = {}
    """For each control, the settings that read back wrong."""
    sites: dict[str, list[str]] = {}
    """For each control, the lines of the job that it stepped in for; for a clue, the first line."""
    library_sites: dict[str, str] = {}
    """For such a line, the line of the library that it called."""
    generators: dict[str, str] = {}
    """Without controls: a digest of each global generator that the job used."""
    clues: tuple[str, ...] = ()
    """Without controls: what ran that may make launches differ."""
    versions: dict[str, str] = {}
    devices: tuple[str, ...] = ()
    threads: int | None = None
    torch_seed: int | None = None
    flags: dict[str, str] = {}
    environment: dict[str, str] = {}


class ControlStatus(Struct, frozen=True):
    """Whether a control took effect. An idle one had nothing to act on."""

    control: str
    state: Literal["applied", "unconfirmed", "idle", "not_applied"]
    reason: str | None = None


def read_receipts(probe_dir: Path) -> list[Receipt]:
    """The receipts of one launch, in the order in which its processes started."""
    receipts = [_read(path) for path in (probe_dir / RECEIPTS).glob("*.json")]
    return sorted(receipts, key=lambda receipt: receipt.started)


def _read(path: Path) -> Receipt:
    try:
        return decode_versioned(path.read_bytes(), Receipt, path, RECEIPT_VERSION)
    except (OSError, ValueError) as error:
        raise TwinrunError(
            f"cannot read the receipt {path}: {error}. Launch again in a new --dir."
        ) from None


def saw_the_job(receipts: Sequence[Receipt]) -> bool:
    """False when the receipts may come from wrappers alone, and so prove nothing."""
    finished = [receipt for receipt in receipts if receipt.finished]
    if any(receipt.uses for receipt in receipts):
        return any(receipt.uses for receipt in finished)
    return bool(finished) and not any(receipt.ran_other_programs for receipt in receipts)


def why_idle(control: Control, receipts: Sequence[Receipt]) -> str | None:
    """Why the control cannot matter to this job, if the receipts show that."""
    if not saw_the_job(receipts):
        return None
    used = {use for receipt in receipts for use in receipt.uses}
    if any((receipt.world_size or 1) > 1 for receipt in receipts):
        used.add("ranks")
    unknown: set[str] = set()
    for killed in (receipt for receipt in receipts if not receipt.finished):
        if killed.imported is None:
            unknown |= NEEDS.keys() - {"torch"} if killed.uses and not killed.forked else set()
        elif killed.uses or killed.forked:
            unknown |= {"cuda", "mkl"}  # These are surveyed only at exit.
    return next((NEEDS[need] for need in control.needs if need not in used | unknown), None)


def may_use_torch(receipts: Sequence[Receipt]) -> bool:
    """In a process that the probe reaches, as `trace` needs."""
    return any("torch" in receipt.uses or not saw_the_job(receipts) for receipt in receipts)


def sites_of(receipts: Sequence[Receipt]) -> dict[str, list[str]]:
    """For each control, the lines that it stepped in for in any process."""
    sites: dict[str, list[str]] = {}
    for receipt in receipts:
        for name, lines in receipt.sites.items():
            sites[name] = list(dict.fromkeys([*sites.get(name, ()), *lines]))
    for name in sites.keys() & {"listing-order", SHUFFLE}:
        sites[name] = [site for site in sites[name] if not _sorts(site)] or sites[name]
    return sites


def _sorts(site: str) -> bool:
    file, _, number = site.rpartition(":")
    linecache.checkcache(file)
    return number.isdecimal() and "sorted(" in linecache.getline(file, int(number))


def check_controls(controls: Sequence[Control], receipts: Sequence[Receipt]) -> list[ControlStatus]:
    """What became of each control in one launch."""
    active = [each for each in controls if saw_the_job(receipts) and not why_idle(each, receipts)]
    return [_overwritten(control, active) or _status(control, receipts) for control in controls]


def _overwritten(control: Control, others: Sequence[Control]) -> ControlStatus | None:
    for other in others:
        if name := next((name for name in other.overwrites if name in control.env), None):
            return ControlStatus(control.name, "idle", f"{other.name} sets {name} itself")
    return None


def _status(control: Control, receipts: Sequence[Receipt]) -> ControlStatus:
    if not (control.env or control.env_words or control.needs_probe):
        return ControlStatus(control.name, "applied")  # It is in the command line itself.
    if not receipts and control.needs_probe:
        reason = "no process left a receipt: the command is not Python 3.9+, or ignores PYTHONPATH"
        return ControlStatus(control.name, "not_applied", reason)
    # A wrapper may differ from the job that it starts: only the job's own settings count.
    workers = [receipt for receipt in receipts if receipt.uses] or receipts
    for receipt in workers:
        if problems := receipt.problems.get(control.name):
            where = "" if receipt.rank is None else f"in rank {receipt.rank}, "
            return ControlStatus(control.name, "not_applied", where + problems[0])
    if not saw_the_job(receipts):
        return ControlStatus(control.name, "unconfirmed", "the job left no receipt at exit")
    if lack := why_idle(control, receipts):
        return ControlStatus(control.name, "idle", lack)
    return ControlStatus(control.name, "applied")


def launch_settings(receipts: Sequence[Receipt]) -> dict[str, str]:
    """Versions, devices, threads, flags and variables by name, to set launches side by side.

    Where processes disagree, as ranks on unlike hosts may, each value is listed.
    """
    finished = [receipt for receipt in receipts if receipt.finished and not receipt.forked]
    seen: dict[str, set[str]] = {}
    for receipt in [receipt for receipt in finished if receipt.uses] or finished:
        processor, *gpus = receipt.devices or [None]
        hardware = {
            "cpu": processor,
            "gpu": ", ".join(sorted(set(filter(None, gpus)))),
            "threads": receipt.threads,
            "ranks": receipt.world_size,
        }
        settings = {**receipt.versions, **hardware, **receipt.flags, **receipt.environment}
        for name, value in settings.items():
            if value:
                seen.setdefault(name, set()).add(str(value))
    return {name: " | ".join(sorted(values)) for name, values in seen.items()}
