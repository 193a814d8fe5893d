"""The environment that applies controls and brings the probe into a launch."""

import json
import marshal
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any

from twinrun import probe
from twinrun.base.errors import TwinrunError
from twinrun.launching.controls import Control
from twinrun.probe.startup import RECEIPTS, REQUEST

_PACKAGE = "_twinrun_probe"
_UNCHECKED_PYC = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
"""PEP 552's header for bytecode that is used whatever the time of its source file."""


def control_variables(controls: Sequence[Control], base_env: Mapping[str, str]) -> dict[str, str]:
    """The variables that the controls set, given the environment that they start from."""
    tables = [table for control in controls for table in control.library_env.values()]
    tables += [control.env for control in controls]
    changes = {name: value for table in tables for name, value in table.items()}
    for control in controls:
        for name, word in control.env_words.items():
            changes[name] = f"{changes.get(name, base_env.get(name, ''))} {word}".strip()
    return changes


def launch_environment(
    controls: Sequence[Control],
    base_env: Mapping[str, str],
    probe_dir: Path,
    tracer: Mapping[str, Any] | None = None,
    shuffle: tuple[str, int] | None = None,
) -> dict[str, str]:
    """Put the probe in `probe_dir`, and return the variables to set on top of `base_env`.

    The folder serves one launch. It holds its own copy of the probe, so any host that can write
    the launch's outputs can import it, with or without twinrun. `shuffle` is the launch's stage
    and index, from which the order of its listings follows.
    """
    site = probe_dir.absolute() / "site"
    if os.pathsep in str(site):
        raise TwinrunError(
            f"{probe_dir} has '{os.pathsep}' in its path, which PYTHONPATH cannot hold. "
            "Choose another --dir."
        )
    sorts = any(control.hook == "listing-order" for control in controls)
    request = {
        "controls": [_as_request(control) for control in controls],
        "tracer": tracer,
        "shuffle": None if sorts else shuffle,
    }
    try:
        for name, content in _probe_files(with_tracer=tracer is not None).items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_bytes(content)
        (probe_dir / RECEIPTS).mkdir(exist_ok=True)
        (probe_dir / REQUEST).write_text(json.dumps(request, indent=1))
    except OSError as error:
        raise TwinrunError(
            f"cannot write {probe_dir}: {error.strerror}. Free some space, then run this again."
        ) from None
    changes = control_variables(controls, base_env)
    inherited = changes.get("PYTHONPATH", base_env.get("PYTHONPATH"))
    return {**changes, "PYTHONPATH": os.pathsep.join(filter(None, [str(site), inherited]))}


def _as_request(control: Control) -> dict[str, Any]:
    return {
        "name": control.name,
        "env": {name: value for name, value in control.env.items() if name != "PYTHONPATH"},
        "env_words": control.env_words,
        "flags": control.flags,
        "hook": control.hook,
    }


@cache
def _probe_files(*, with_tracer: bool) -> dict[Path, bytes]:
    """With bytecode, which spares a Python of our own version from compiling in every launch."""
    root = Path(probe.__file__).parent
    files = {}
    for module in root.glob("**/*.py" if with_tracer else "*.py"):
        name = Path("" if module.stem == "sitecustomize" else _PACKAGE, module.relative_to(root))
        files[name] = module.read_bytes()
        code = compile(files[name], name, "exec", dont_inherit=True, optimize=0)
        compiled = name.parent / "__pycache__" / f"{name.stem}.{sys.implementation.cache_tag}.pyc"
        files[compiled] = _UNCHECKED_PYC + marshal.dumps(code)
    return files
