"""The engines that a check compares and the samples that it feeds them, as the user named them."""

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.runners import EngineSpec, Runner, open_runner, runs_in_onnx_runtime
from twinrun.runners.feeding import Batching
from twinrun.runners.inputs import Inputs, Preprocessing, open_inputs
from twinrun.runners.keys import names_host
from twinrun.runners.protocol import RuntimeOptions
from twinrun.runners.server_address import is_language_model, parse_address, refuse_credentials
from twinrun.sources import local_copy
from twinrun.sources.storage import without_secrets
from twinrun.tensors.dtypes import Array

Preprocess = Callable[[Array], Any] | str
"""A function of an RGB picture, or `module:function`."""


@dataclass(frozen=True, kw_only=True)
class EngineSetup(RuntimeOptions):
    candidate: EngineSpec
    baseline: EngineSpec | None = None
    reference: EngineSpec | None = None
    inputs: str
    """A path or a URL."""
    frames: Sequence[int] | None = None
    start: float | None = None
    fps: float | None = None
    preprocess: Preprocess | None = None
    cast_inputs: bool = False
    batching: Batching = field(default_factory=Batching)

    def __post_init__(self) -> None:
        super().__post_init__()
        specs = self.engines.values()
        urls = [spec for spec in specs if isinstance(spec, str) and "://" in spec]
        for url in urls:
            refuse_credentials(url)
            if not is_language_model(url):
                parse_address(url)  # Before a slip in it is blamed on another option.
        if len(set(map(is_language_model, specs))) > 1:
            raise TwinrunError(
                "a language model can only be compared with another. Keep its answers "
                "with --save, and give those to `twinrun compare --judge generations`."
            )
        for host in self.api_key_env:  # It may be part of a key, so it is not repeated.
            if not any(names_host(host, url) for url in urls):
                raise TwinrunError(
                    "--api-key-env names a host, and no engine is there. "
                    "Write HOST or HOST:PORT as the engine's address has it."
                )
        if self.provider_options and not any(map(runs_in_onnx_runtime, specs)):
            raise TwinrunError("--provider-option is for ONNX Runtime, and no engine runs in it.")

    @property
    def engines(self) -> dict[str, EngineSpec]:
        """By side, those that were given."""
        sides = ("candidate", "baseline", "reference")
        return {side: spec for side in sides if (spec := getattr(self, side)) is not None}

    def open(self, spec: EngineSpec) -> Runner:
        """The caller closes it."""
        return open_runner(
            spec,
            timeout=self.timeout,
            provider_options=self.provider_options,
            api_key_env=self.api_key_env,
        )

    def samples(self, input_names: Sequence[str]) -> Inputs:
        """`input_names` are those that the engine requires. A bare array goes to the only one."""
        return open_inputs(
            self._local_inputs,
            input_names=input_names,
            frames=self.frames,
            start=self.start,
            fps=self.fps,
            preprocess=self.preprocess,
            batching=self.batching,
            prompts=is_language_model(self.candidate),
        )

    def as_given(self, text: str) -> str:
        """`text` with the inputs' own place, less what signs a URL, for that of their copy."""
        local = vars(self).get("_local_inputs", self.inputs)
        return text.replace(str(local), without_secrets(self.inputs))

    @cached_property
    def _local_inputs(self) -> Path:
        """An archive is unpacked and a URL fetched, for as long as this setup lives."""
        scratch = ExitStack()
        weakref.finalize(self, scratch.close)
        path: Path = scratch.enter_context(local_copy(self.inputs))
        # An archive usually holds one folder, with everything in it.
        inside = list(path.iterdir()) if path.is_dir() and not os.path.isdir(self.inputs) else []
        return inside[0] if len(inside) == 1 and inside[0].is_dir() else path

    @property
    def preprocessing(self) -> str | None:
        """For the report."""
        if self.preprocess is None or isinstance(self.preprocess, str):
            return self.preprocess
        return getattr(self.preprocess, "__qualname__", None) or repr(self.preprocess)

    def command_line(self) -> list[str] | None:
        """The arguments that say the same, but for `--frames`. None if one is a Python object."""
        named = self.preprocess is None or isinstance(self.preprocess, str | Preprocessing)
        if not named or any(map(callable, self.engines.values())):
            return None
        words = [str(self.candidate)]
        for flag, value in self._options():
            words += [] if value is None else [f"--{flag}", without_secrets(str(value))]
        return [*words, "--cast-inputs"] if self.cast_inputs else words

    def _options(self) -> Iterator[tuple[str, object]]:
        for name in ("baseline", "reference", "inputs", "start", "fps"):
            yield name, getattr(self, name)
        if isinstance(self.preprocess, Preprocessing):
            for name, value in asdict(self.preprocess).items():
                if value != getattr(Preprocessing(), name):
                    joint = "x" if name == "size" else ","
                    text = value if isinstance(value, str) else joint.join(map(str, value))
                    yield "input-dtype" if name == "dtype" else name, text
        else:
            yield "preprocess", self.preprocess
        yield from (("provider-option", f"{k}={v}") for k, v in self.provider_options.items())
        yield from (("batch-axis", f"{k}={v}") for k, v in self.batching.axes.items())


def make_setup(
    *,
    inputs: str | os.PathLike[str],
    frames: Iterable[int] | None = None,
    preprocess: Preprocess | Mapping[str, Any] | None = None,
    provider_options: Mapping[str, object] | None = None,
    api_key_env: Mapping[str, str] | None = None,
    batch_axis: Mapping[str, int] | None = None,
    pad: Mapping[str, float] | None = None,
    pad_side: str | None = None,
    **others: Any,
) -> EngineSetup:
    """From the arguments of a public function."""
    if not isinstance(inputs, str | os.PathLike) or inputs == "":
        raise TwinrunError(
            "inputs must be the path of a video, or of a folder of images or tensors."
        )
    return EngineSetup(
        inputs=str(inputs if "://" in str(inputs) else Path(inputs)),
        frames=None if frames is None else list(frames),
        preprocess=_stated_steps(preprocess) if isinstance(preprocess, Mapping) else preprocess,
        provider_options={key: str(value) for key, value in dict(provider_options or {}).items()},
        api_key_env=dict(api_key_env or {}),
        batching=Batching(axes=dict(batch_axis or {}), pad=dict(pad or {}), pad_side=pad_side),
        **others,
    )


def _stated_steps(steps: Mapping[str, Any]) -> Preprocessing:
    try:
        return Preprocessing(**steps)
    except TypeError as error:
        raise TwinrunError(
            f"preprocess is not understood ({error}). Its keys are size, mean and std, each a "
            "sequence, and channels, layout and dtype."
        ) from None
