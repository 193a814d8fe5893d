"""What every runtime offers: a declared signature, a way to run, and a way to let go."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from twinrun.base.errors import TwinrunError
from twinrun.report.engine import Profile, ShapePattern
from twinrun.tensors.dtypes import Array

DEFAULT_TIMEOUT = 60.0
_LONGEST_TIMEOUT = 1e6


class RefusedError(TwinrunError):
    """The engine turned down this request, or failed on it. Another request may still work."""


class UnreachableError(TwinrunError):
    """The server is gone or too slow. Further requests are pointless."""


@dataclass(frozen=True, slots=True)
class Declared:
    """One input or output as the engine describes it. None means that it does not say."""

    name: str
    dtype: str | None = None
    shape: ShapePattern | None = None
    profile: Profile | None = None
    optional: bool = False


@dataclass(frozen=True, slots=True)
class Signature:
    """An engine's own claims. No inputs or outputs means that it declares none."""

    runtime: str
    """Name, version and device or transport, such as `ONNX Runtime 1.22.0 on cpu`."""
    inputs: tuple[Declared, ...] = ()
    outputs: tuple[Declared, ...] = ()
    min_batch: int | None = None
    max_batch: int | None = None
    """From a fixed first axis, a profile or the server's configuration."""
    precision: str | None = None
    """The dtype that the engine computes in, or that most of its weights have."""
    warnings: tuple[str, ...] = ()
    """Settings that could fake a result, such as a response cache."""
    options: dict[str, str] = field(default_factory=dict)
    """The settings in force, as the runtime reports them."""
    widened: bool = False
    """The model declares float16 arithmetic, which this runtime does in float32."""
    float_inputs: str | None = None
    """What `--cast-inputs` makes of a float input that declares no dtype."""

    @property
    def required_inputs(self) -> list[str]:
        return [declared.name for declared in self.inputs if not declared.optional]


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions:
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that a server has for each answer."""
    provider_options: Mapping[str, str] = field(default_factory=dict)
    api_key_env: Mapping[str, str] = field(default_factory=dict)
    """By host, the environment variable that holds its key."""

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= _LONGEST_TIMEOUT:
            raise TwinrunError(
                f"the timeout is {self.timeout:g}. "
                f"Give seconds above 0, up to {_LONGEST_TIMEOUT:,.0f}."
            )


class Runner(Protocol):
    @property
    def signature(self) -> Signature: ...

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Outputs by name, in the dtypes that the engine returned. The caller owns them.

        `inputs` are sent as they are, never cast, and left unchanged.
        Raises RefusedError or UnreachableError.
        """

    def close(self) -> None:
        """Free the engine or the connection. Safe to call twice."""


def fixed_batch(inputs: tuple[Declared, ...]) -> int | None:
    """The one batch size allowed, when every input's first axis is fixed to it."""
    sizes = {declared.shape[0] if declared.shape else None for declared in inputs}
    return sizes.pop() if len(sizes) == 1 else None


def shape_pattern(sizes: Iterable[object]) -> ShapePattern:
    """Runtimes write an axis of any size as -1, a name or a symbol."""
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)


def numpy_name(dtype: str) -> str:
    """ONNX and Polygraphy write `float8e4m3fn` for `float8_e4m3fn`."""
    return re.sub(
        r"^(float[468])e", r"\1_e", {"float": "float32", "double": "float64"}.get(dtype, dtype)
    )


def weights_dtype(weights: Iterable[tuple[str, int]]) -> str | None:
    """From each weight's dtype and size, the dtype that holds most, without shapes and indices."""
    counts: Counter[str] = Counter()
    for dtype, size in weights:
        if dtype not in ("int64", "int32", "bool", "object"):
            counts[dtype.removeprefix("u")] += size
    return counts.most_common(1)[0][0] if counts else None


def show_shape(shape: ShapePattern) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"
