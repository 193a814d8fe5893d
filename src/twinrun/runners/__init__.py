"""Engines behind one protocol: named arrays in, named arrays out."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinrun.errors import TwinrunError
from twinrun.runners.guard import Guarded, one_line
from twinrun.runners.protocol import (
    Declared,
    Profile,
    RefusedError,
    Runner,
    Signature,
    UnreachableError,
)

__all__ = [
    "DEFAULT_TIMEOUT",
    "Declared",
    "EngineSpec",
    "Profile",
    "RefusedError",
    "Runner",
    "Signature",
    "UnreachableError",
    "engine_name",
    "open_runner",
]

EngineSpec = str | os.PathLike[str] | Callable[..., Any]
DEFAULT_TIMEOUT = 60.0


def open_runner(spec: EngineSpec, *, timeout: float = DEFAULT_TIMEOUT) -> Runner:
    """Load or connect to an engine. `timeout` is the seconds that a server has for each answer."""
    name = engine_name(spec)
    try:
        return Guarded(name, _open(spec, timeout))
    except TwinrunError:
        raise
    except Exception as error:
        raise TwinrunError(f"cannot load {name}: {one_line(error)}") from error


def engine_name(spec: EngineSpec) -> str:
    """How messages and reports refer to an engine."""
    if not callable(spec):
        return os.fspath(spec)
    named: Any = spec if hasattr(spec, "__qualname__") else type(spec)
    return f"python:{named.__module__}:{named.__qualname__}"


def _open(spec: EngineSpec, timeout: float) -> Runner:
    from twinrun.runners.python import PythonRunner
    from twinrun.runners.user_code import import_callable

    if callable(spec):
        return PythonRunner(spec)
    text = os.fspath(spec)
    if text.startswith("python:"):
        return PythonRunner(import_callable(text.removeprefix("python:")))
    from twinrun.runners.onnx_runtime import OnnxRunner

    return OnnxRunner(Path(text), None)
