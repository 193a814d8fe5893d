"""Opening an engine in order to run it plainly, or to look inside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.checks.locate.recording import Recordable
from twinrun.report.locate import BuildSide
from twinrun.runners import EngineSpec, Runner, Signature, engine_name, file_and_device
from twinrun.runners.guard import Guarded
from twinrun.runners.setup import EngineSetup

BuildKind = Literal["torch", "onnx", "openvino", "tensorrt"]
_BY_SUFFIX: dict[str, BuildKind] = {".onnx": "onnx", ".pt2": "torch", ".xml": "openvino"}
_IN_PYTHON = ("python:", "transformers:")
_SEALED = {
    ".ort": "Give the .onnx file that it was made from.",
    **dict.fromkeys(
        (".engine", ".plan", ".trt"), "Give its source as tensorrt:model.onnx, to build it anew."
    ),
}


def refuse_engine(*commands: Sequence[str]) -> None:
    """A command that is really an engine means that the inputs were forgotten."""
    for word in (command[0] for command in commands if command):
        named = word.startswith((*_IN_PYTHON, "openvino:", "tensorrt:"))
        if named or file_and_device(word)[0].suffix.lower() in (*_BY_SUFFIX, *_SEALED):
            raise TwinrunError(f"{word} is an engine, so it needs samples. Add --inputs PATH.")


@dataclass(frozen=True)
class Build:
    setup: EngineSetup
    spec: EngineSpec
    kind: BuildKind
    path: Path = Path()
    device: str | None = None

    @classmethod
    def of(cls, setup: EngineSetup, spec: EngineSpec, side: BuildSide) -> "Build":
        """Refuses, before anything is loaded, an engine that cannot show its layers."""
        if callable(spec) or (text := os.fspath(spec)).startswith(_IN_PYTHON):
            return cls(setup, spec, "torch")
        if "://" in text:
            raise TwinrunError(f"{text} is a server, which shows no layers. Give its model's file.")
        prefix, _, rest = text.partition(":")
        runtimes: dict[str, BuildKind] = {"openvino": "openvino", "tensorrt": "tensorrt"}
        path, device = file_and_device(rest if prefix in runtimes else text)
        if advice := _SEALED.get(path.suffix.lower()):
            raise TwinrunError(f"{path} is built already, and shows no layers. {advice}")
        if not (kind := runtimes.get(prefix) or _BY_SUFFIX.get(path.suffix.lower())):
            raise TwinrunError(
                f"cannot tell what kind of build '{text}' is. Give a file (.onnx, .pt2, .xml), "
                "openvino:FILE, tensorrt:FILE, python:MODULE:NAME or transformers:MODULE:NAME. "
                "Scripts take no --inputs."
            )
        if side == "baseline" and kind in runtimes:
            raise TwinrunError(
                f"{text} cannot be the baseline, whose ops must run one at a time. "
                "Give the ONNX file or the torch model that it was made from."
            )
        if not path.is_file():
            raise TwinrunError(f"the engine {path} is not a file. Check the path.")
        return cls(setup, spec, kind, path, device)

    @property
    def name(self) -> str:
        return engine_name(self.spec)

    def open_runner(self) -> Runner:
        if self.kind == "torch":
            from twinrun.checks.locate.modules import watch_compiling

            watch_compiling()
        if self.kind != "tensorrt":
            return self.setup.open(self.spec)
        import_extra("onnx", "onnx", "reading an ONNX model")
        from twinrun.checks.locate.graphs.tensorrt import open_tensorrt_build

        return Guarded(self.name, open_tensorrt_build(self.path))

    def open_recordable(self, signature: Signature) -> Recordable:
        """`signature` is its runner's, so it has been loaded once without fault."""
        match self.kind:
            case "torch":
                from twinrun.checks.locate.modules import open_module

                return open_module(self.spec)
            case "onnx":
                from twinrun.checks.locate.graphs.onnx_runtime import open_onnx

                return open_onnx(self.path, self.device, self.setup.provider_options)
            case "openvino":
                from twinrun.checks.locate.graphs.openvino import OpenVinoBuild

                return OpenVinoBuild(self.path, self.device, signature)
            case "tensorrt":
                from twinrun.checks.locate.graphs.tensorrt import open_tensorrt_build

                return open_tensorrt_build(self.path)
