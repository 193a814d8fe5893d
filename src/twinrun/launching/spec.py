"""What a stage launches, and the request that one of its launches is given."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from twinrun.launching.backends.supervised import LaunchRequest
from twinrun.launching.backends.supervisor import fill
from twinrun.launching.controls import Control
from twinrun.launching.controls.injection import control_variables, launch_environment
from twinrun.launching.options import LaunchOptions
from twinrun.launching.settings import PRIVATE_FOLDER

# Through a shared compile cache, the second launch would copy the first one's tuning choices.
_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor",
    "TRITON_CACHE_DIR": "triton",
    "VLLM_CACHE_ROOT": "vllm",
    "VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR": "vllm-flashinfer",
    "SGLANG_CACHE_DIR": "sglang",
    "FLASHINFER_AUTOTUNE_CACHE_DIR": "flashinfer",  # Its compiled kernels stay where they are.
}
_CACHES_OFF = {"JAX_ENABLE_COMPILATION_CACHE": "false"}
"""A folder that the script gives JAX would beat any that a variable names."""
_LONGEST_FOLDER_NAME = 80


@dataclass(frozen=True)
class StageSpec:
    """Within one folder of launches, a name always stands for the same spec."""

    name: str
    command: tuple[str, ...]
    controls: tuple[Control, ...] = ()
    vars: Mapping[str, str] = field(default_factory=dict)
    """Values for the command's own placeholders, where no control gives another."""
    tracer: Mapping[str, Any] | None = None
    """A request for the probe's tracer."""

    def full_command(self, wrapper: Sequence[str] = ()) -> list[str]:
        """With the controls' arguments and values; `{out}`, `{port}` and `{name}` remain."""
        values = {**self.vars, **{k: v for each in self.controls for k, v in each.vars.items()}}
        added = [word for control in self.controls for word in control.args]
        return [fill(word, values) for word in (*wrapper, *self.command, *added)]

    @property
    def digest(self) -> str:
        switches = [(control.name, control.flags, control.hook) for control in self.controls]
        variables = control_variables(self.controls, {})
        return digest_of([self.full_command(), switches, variables, self.tracer])

    @property
    def folder_name(self) -> str:
        plain = re.sub(r"[^\w+-]", "_", self.name, flags=re.ASCII)[:_LONGEST_FOLDER_NAME]
        return plain if plain and plain == self.name else f"{plain}_{digest_of(self.name)[:6]}"


@dataclass(frozen=True)
class LaunchPlace:
    """The folder of one try at a launch."""

    name: str
    folder: Path

    @classmethod
    def of(cls, root: Path, spec: StageSpec, index: int, attempt: int = 1) -> "LaunchPlace":
        own = f"r{index}" if attempt == 1 else f"r{index}_try{attempt}"
        return cls(f"{spec.folder_name}_{own}", root / spec.folder_name / own)

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def stdout(self) -> Path:
        """With `--stdout`, what the launch printed."""
        return self.folder / "stdout.txt"

    @property
    def private(self) -> Path:
        return self.folder / PRIVATE_FOLDER

    @property
    def probe(self) -> Path:
        """Where the probe leaves receipts and traces."""
        return self.private / "probe"


def digest_of(value: object) -> str:
    text = json.dumps(msgspec.to_builtins(value, enc_hook=str), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def make_request(
    spec: StageSpec, index: int, place: LaunchPlace, options: LaunchOptions
) -> LaunchRequest:
    """Also puts the probe in its place."""
    caches = _cold_caches(place, options)
    base = {**os.environ, **caches, **options.env}
    shuffle = (spec.name, index) if options.shuffle_listings else None
    probed = launch_environment(spec.controls, base, place.probe, spec.tracer, shuffle)
    return LaunchRequest(
        name=place.name,
        command=spec.full_command(options.wrapper),
        env={**caches, **probed, "TWINRUN_OUT": str(place.out)},
        templates={key: text for key, text in options.env.items() if key not in probed},
        cwd=os.getcwd(),
        out=str(place.out),
        log=str(place.log),
        stdout=str(place.stdout) if options.stdout else None,
        timeout=options.timeout,
        collect=[str(path) for path in options.collect],
    )


def planned_commands(spec: StageSpec, count: int, options: LaunchOptions) -> list[list[str]]:
    """What a stage would run; nothing is written. A port is chosen late, so `{port}` stays."""
    places = (LaunchPlace.of(options.dir or Path("DIR"), spec, index) for index in range(count))
    command = spec.full_command(options.wrapper)
    return [
        [fill(word, {"out": str(place.out), "name": place.name}) for word in command]
        for place in places
    ]


def _cold_caches(place: LaunchPlace, options: LaunchOptions) -> dict[str, str]:
    if options.warm_caches:
        return {}
    folders = {name: str(place.private / "cache" / folder) for name, folder in _CACHES.items()}
    return {**folders, **_CACHES_OFF}
