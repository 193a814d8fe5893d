"""What the user asks for and expects, checked for sense before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.report.engine import Expected, Profile
from twinrun.runners.feeding import Batching
from twinrun.runners.server_address import is_language_model
from twinrun.runners.setup import EngineSetup

_LARGEST_BATCH = 4096
_PRECISIONS = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8",
    "fp4": "float4",
    "int8": "int8",
    "int4": "int4",
}


@dataclass(frozen=True, kw_only=True)
class EngineRequest:
    setup: EngineSetup
    batches: Sequence[int] | None
    """None for the usual sizes, as far as the engine takes them."""
    expected: Expected
    save: Path | None
    max_tokens: int | None = None
    typed: Sequence[str] = ()
    """The command's words, if it came from a command line."""

    def __post_init__(self) -> None:
        if self.batches is not None and not all(
            0 < size <= _LARGEST_BATCH for size in self.batches or [0]
        ):
            raise TwinrunError(f"--batches takes sizes from 1 to {_LARGEST_BATCH}, such as 1,2,4.")
        self._check_kind_of_engine()
        # Files of an earlier run would be replaced, or later compared as if they were this run's.
        if self.save and self.save.exists() and (self.save.is_file() or any(self.save.iterdir())):
            raise TwinrunError(
                f"cannot save to {self.save}: it is not an empty folder. Give a new name."
            )

    @property
    def language_model(self) -> bool:
        return is_language_model(self.setup.candidate)

    def _check_kind_of_engine(self) -> None:
        setup = self.setup
        if self.max_tokens is not None and (self.max_tokens < 1 or not self.language_model):
            raise TwinrunError("--max-tokens takes a number from 1, for a language model.")
        for_tensors = setup.preprocess or setup.cast_inputs or setup.batching != Batching()
        if self.language_model and (for_tensors or self.expected.shapes or self.expected.profiles):
            raise TwinrunError(
                "a language model takes prompts. Drop the options that are for tensors."
            )


def make_expected(
    precision: str | None,
    profiles: Mapping[str, Sequence[Sequence[int]]],
    shapes: Mapping[str, Sequence[int | None]],
) -> Expected:
    return Expected(
        precision=None if precision is None else _precision(precision),
        profiles={name: _profile(name, profile) for name, profile in profiles.items()},
        shapes={
            name: tuple(None if size == -1 else size for size in shape)
            for name, shape in shapes.items()
        },
    )


def _precision(word: str) -> str:
    name = _PRECISIONS.get(word.lower(), word.lower())
    if name not in _PRECISIONS.values():
        raise TwinrunError(f"unknown precision '{word}'. {suggestion(word.lower(), _PRECISIONS)}")
    return name


def _profile(name: str, shapes: Sequence[Sequence[int]]) -> Profile:
    if len(shapes) == 3 and len(shapes[0]) == len(shapes[1]) == len(shapes[2]) > 0:
        least, best, most = map(tuple, shapes)
        if all(a <= b <= c for a, b, c in zip(least, best, most, strict=True)):
            return Profile(least, best, most)
    raise TwinrunError(
        f"the expected profile of '{name}' is not three shapes of one rank with min <= opt <= max. "
        "Give one like 1x3x576x576,4x3x576x576,4x3x576x576."
    )
