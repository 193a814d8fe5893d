"""Engines behind one protocol: named arrays in, named arrays out."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.report.engine import Profile
from twinrun.runners.guard import Guarded, one_line
from twinrun.runners.onnx_runtime import OnnxRunner
from twinrun.runners.openvino import OpenVinoRunner
from twinrun.runners.protocol import (
    Declared,
    RefusedError,
    Runner,
    Signature,
    UnreachableError,
)
from twinrun.runners.python import ImportedRunner, PythonRunner
from twinrun.runners.server import ServerRunner
from twinrun.runners.server_address import parse_address
from twinrun.runners.tensorrt import open_tensorrt
from twinrun.runners.torch_export import ExportedRunner

__all__ = [
    "DEFAULT_TIMEOUT",
    "Declared",
    "EngineSpec",
    "Profile",
    "RefusedError",
    "Runner",
    "Signature",
    "UnreachableError",
    "engine_file",
    "engine_name",
    "file_and_device",
    "open_runner",
]

EngineSpec = str | os.PathLike[str] | Callable[..., Any]
DEFAULT_TIMEOUT = 60.0

_LONGEST_TIMEOUT = 1e6
_BY_SUFFIX: dict[str, Callable[[Path, str | None], Runner]] = {
    ".onnx": OnnxRunner,
    ".ort": OnnxRunner,
    ".xml": OpenVinoRunner,
    ".pt2": ExportedRunner,
    ".engine": open_tensorrt,
    ".plan": open_tensorrt,
    ".trt": open_tensorrt,
}
_FORMS = (
    f"An engine is a file ({', '.join(_BY_SUFFIX)}), openvino:FILE, python:MODULE:CALLABLE, "
    "http://HOST:PORT/v2/models/NAME or grpc://HOST:PORT/NAME."
)


def open_runner(spec: EngineSpec, *, timeout: float = DEFAULT_TIMEOUT) -> Runner:
    """Load or connect to an engine. `timeout` is the seconds that a server has for each answer."""
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise TwinrunError(
            f"the timeout is {timeout:g}. Give seconds above 0, up to {_LONGEST_TIMEOUT:,.0f}."
        )
    name = engine_name(spec)
    try:
        return Guarded(name, _open(spec, timeout))
    except TwinrunError:
        raise
    except Exception as error:
        raise TwinrunError(
            f"cannot load {name}: {one_line(error).removesuffix('.')}. "
            "Check that it is whole, and made for this version of its runtime."
        ) from error


def engine_name(spec: EngineSpec) -> str:
    """How messages and reports refer to an engine."""
    if not callable(spec):
        return os.fspath(spec)
    named: Any = spec if hasattr(spec, "__qualname__") else type(spec)
    return f"python:{named.__module__}:{named.__qualname__}"


def engine_file(spec: str) -> Path:
    """The file that an engine is loaded from, if it is one: the path need not exist."""
    if spec.startswith("python:"):
        place = spec.removeprefix("python:").rpartition(":")[0]
        return Path(place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
    return file_and_device(spec.removeprefix("openvino:"))[0]


def _open(spec: EngineSpec, timeout: float) -> Runner:
    if callable(spec):
        return PythonRunner(spec)
    text = os.fspath(spec)
    if text.startswith("python:"):
        return ImportedRunner(text.removeprefix("python:"))
    if "://" in text:
        return ServerRunner(parse_address(text), timeout)
    path, device = file_and_device(text.removeprefix("openvino:"))
    runner = OpenVinoRunner if text.startswith("openvino:") else _BY_SUFFIX.get(path.suffix.lower())
    if runner is None:
        raise TwinrunError(f"cannot tell which runtime runs '{text}'. {_FORMS}")
    if not path.is_file():
        raise TwinrunError(f"the engine {path} is not a file. Check the path.")
    return runner(path, device)


def file_and_device(text: str) -> tuple[Path, str | None]:
    """Split `model.onnx@cuda`, but not `model@2.onnx`."""
    file, _, device = text.rpartition("@")
    if Path(file).suffix and "/" not in device and Path(device).suffix.lower() not in _BY_SUFFIX:
        return Path(file).expanduser(), device or None
    return Path(text).expanduser(), None
