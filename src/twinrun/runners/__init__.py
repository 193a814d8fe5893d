"""Engines behind one protocol: named arrays in, named arrays out."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.report.engine import Profile
from twinrun.runners.guard import Guarded, one_line
from twinrun.runners.keys import key_for
from twinrun.runners.onnx_runtime import OnnxRunner
from twinrun.runners.openvino import OpenVinoRunner
from twinrun.runners.protocol import (
    DEFAULT_TIMEOUT,
    Declared,
    RefusedError,
    Runner,
    RuntimeOptions,
    Signature,
    UnreachableError,
)
from twinrun.runners.python import ImportedRunner, PythonRunner
from twinrun.runners.server import ServerRunner
from twinrun.runners.server_address import is_language_model, parse_address, refuse_credentials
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
    "is_same_engine",
    "open_runner",
    "runs_in_onnx_runtime",
]

EngineSpec = str | os.PathLike[str] | Callable[..., Any]

_BY_SUFFIX: dict[str, Callable[[Path, str | None], Runner]] = {
    ".onnx": OnnxRunner,
    ".ort": OnnxRunner,
    ".xml": OpenVinoRunner,
    ".pt2": ExportedRunner,
    ".engine": open_tensorrt,
    ".plan": open_tensorrt,
    ".trt": open_tensorrt,
}
_IN_CODE = ("python:", "transformers:")
_FORMS = (
    f"An engine is a file ({', '.join(_BY_SUFFIX)}), openvino:FILE, python:MODULE:CALLABLE, "
    "transformers:MODEL, http://HOST:PORT/v2/models/NAME, grpc://HOST:PORT/NAME or http://HOST:PORT/v1."
)


def open_runner(spec: EngineSpec, **options: Any) -> Runner:
    """Load or connect to an engine. `options` are the fields of RuntimeOptions."""
    settings = RuntimeOptions(**options)
    name = engine_name(spec)
    try:
        return Guarded(name, _open(spec, settings))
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
    if spec.startswith(_IN_CODE):
        place = spec.partition(":")[2].rpartition(":")[0]
        return Path(place if place.endswith(".py") else f"{place.replace('.', '/')}.py")
    return file_and_device(spec.removeprefix("openvino:"))[0]


def runs_in_onnx_runtime(spec: EngineSpec) -> bool:
    name = engine_name(spec)
    runner = _BY_SUFFIX.get(engine_file(name).suffix.lower())
    return runner is OnnxRunner and not name.startswith("openvino:")


def is_same_engine(first: EngineSpec, second: EngineSpec) -> bool:
    """However the two are spelt, and through links. Only a sole model can go without #MODEL."""
    one, other = sorted(map(_identity, (first, second)), key=lambda each: len(str(each)))
    return one == other or (is_language_model(one) and str(other).startswith(f"{one}#"))


def _identity(spec: EngineSpec) -> object:
    if callable(spec):
        return spec
    text = os.fspath(spec)
    if "://" in text:
        return re.sub(r"(/infer)?/*(?=#|$)", "", text).replace("://localhost", "://127.0.0.1")
    try:
        status = engine_file(text).stat()
    except (OSError, ValueError):
        return text
    if text.startswith(_IN_CODE):
        return status.st_dev, status.st_ino, text.rpartition(":")[2]
    device = (file_and_device(text)[1] or "cpu").lower()
    return status.st_dev, status.st_ino, text.startswith("openvino:"), device


def _open(spec: EngineSpec, options: RuntimeOptions) -> Runner:
    if callable(spec):
        return PythonRunner(spec)
    text = os.fspath(spec)
    if text.startswith("python:"):
        return ImportedRunner(text.removeprefix("python:"))
    if text.startswith("transformers:"):
        from twinrun.runners.transformers_model import TransformersModel

        return TransformersModel(text.removeprefix("transformers:"))
    if "://" in text:
        if is_language_model(text):
            refuse_credentials(text)
            raise TwinrunError(
                f"{text} is a language model's server. Only `twinrun engine` takes one."
            )
        return ServerRunner(
            parse_address(text), options.timeout, key_for(text, options.api_key_env)
        )
    path, device = file_and_device(text.removeprefix("openvino:"))
    runner = OpenVinoRunner if text.startswith("openvino:") else _BY_SUFFIX.get(path.suffix.lower())
    if runner is None:
        raise TwinrunError(f"cannot tell which runtime runs '{text}'. {_FORMS}")
    if not path.is_file():
        raise TwinrunError(f"the engine {path} is not a file. Check the path.")
    if runner is OnnxRunner:
        return OnnxRunner(path, device, options.provider_options)
    return runner(path, device)


def file_and_device(text: str) -> tuple[Path, str | None]:
    """Split `model.onnx@cuda`, but not `model@2.onnx`."""
    file, _, device = text.rpartition("@")
    if Path(file).suffix and "/" not in device and Path(device).suffix.lower() not in _BY_SUFFIX:
        return Path(file).expanduser(), device or None
    return Path(text).expanduser(), None
