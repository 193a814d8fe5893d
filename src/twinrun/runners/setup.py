"""The engines that a check compares and the samples that it feeds them, as the user named them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError
from twinrun.runners import DEFAULT_TIMEOUT, EngineSpec, Runner, open_runner
from twinrun.runners.inputs import Inputs, Preprocessing, open_inputs
from twinrun.tensors.dtypes import Array

Preprocess = Callable[[Array], Any] | str
"""A function of an RGB picture, or `module:function`."""


@dataclass(frozen=True, kw_only=True)
class EngineSetup:
    candidate: EngineSpec
    baseline: EngineSpec | None = None
    inputs: Path
    frames: Sequence[int] | None = None
    start: float | None = None
    fps: float | None = None
    preprocess: Preprocess | None = None
    timeout: float = DEFAULT_TIMEOUT

    def open(self, spec: EngineSpec) -> Runner:
        """The caller closes it."""
        return open_runner(spec, timeout=self.timeout)

    def samples(self, input_names: Sequence[str]) -> Inputs:
        """`input_names` are those that the engine requires. A bare array goes to the only one."""
        return open_inputs(
            self.inputs,
            input_names=input_names,
            frames=self.frames,
            start=self.start,
            fps=self.fps,
            preprocess=self.preprocess,
        )

    @property
    def preprocessing(self) -> str | None:
        """For the report."""
        if self.preprocess is None or isinstance(self.preprocess, str):
            return self.preprocess
        return getattr(self.preprocess, "__qualname__", None) or repr(self.preprocess)


def make_setup(
    *,
    inputs: str | os.PathLike[str],
    frames: Iterable[int] | None = None,
    preprocess: Preprocess | Mapping[str, Any] | None = None,
    **others: Any,
) -> EngineSetup:
    """From the arguments of a public function."""
    if not isinstance(inputs, str | os.PathLike) or inputs == "":
        raise TwinrunError(
            "inputs must be the path of a video, or of a folder of images or tensors."
        )
    return EngineSetup(
        inputs=Path(inputs),
        frames=None if frames is None else list(frames),
        preprocess=_stated_steps(preprocess) if isinstance(preprocess, Mapping) else preprocess,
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
