"""Making a request from samples: fitting them to an engine's inputs, and stacking a batch."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.report.engine import Shape
from twinrun.runners.protocol import Declared, Signature
from twinrun.tensors.dtypes import Array, dtype_name, numpy_dtype


def is_float(dtype: str | None) -> bool:
    return dtype is not None and dtype.startswith(("float", "bfloat"))


def fit_inputs(
    arrays: Mapping[str, Array], signature: Signature, *, cast: bool = False
) -> dict[str, Array]:
    """Give a sole array the name of the sole input. `cast` gives floats their declared types."""
    dtypes = {declared.name: declared.dtype for declared in signature.inputs}
    required = signature.required_inputs
    if len(required) == len(arrays) == 1 and dtypes.keys().isdisjoint(arrays):
        arrays = dict(zip(required, arrays.values(), strict=True))
    return {
        name: _cast(name, array, dtypes.get(name) or signature.float_inputs) if cast else array
        for name, array in arrays.items()
    }


def _cast(name: str, array: Array, dtype: str | None) -> Array:
    if dtype is None or not is_float(dtype) or not is_float(dtype_name(array.dtype)):
        return array
    with np.errstate(over="ignore"):
        result = array.astype(numpy_dtype(dtype), copy=False)
    if (lost := array[np.isfinite(array) & ~np.isfinite(result)]).size:
        raise TwinrunError(
            f"--cast-inputs cannot make '{name}' {dtype}: it holds {float(lost[0]):g}, which is "
            "out of that range. Scale the input, or keep it wider in this build."
        )
    return result


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How samples are put together."""

    axes: Mapping[str, int] = field(default_factory=dict)
    """The batch axis of each input whose batch axis is not the first."""
    pad: Mapping[str, float] = field(default_factory=dict)
    """What to fill each input with that may differ in length."""
    pad_side: str | None = None

    def __post_init__(self) -> None:
        if self.pad_side not in (None, "left", "right"):
            raise TwinrunError(f"--pad-side is '{self.pad_side}'. Give left or right.")
        if self.pad_side and not self.pad:
            raise TwinrunError("--pad-side needs --pad NAME=VALUE for each input to pad.")

    def check(self, arrays: Mapping[str, Array]) -> None:
        """Raise unless the options suit this sample."""
        for option, names in (("--batch-axis", self.axes), ("--pad", self.pad)):
            for name in names:
                if name not in arrays:
                    raise TwinrunError(
                        f"{option} names '{name}', and no input does. {suggestion(name, arrays)}"
                    )
        for name, value in self.pad.items():
            dtype = arrays[name].dtype
            with np.errstate(all="ignore"):
                if not is_float(dtype_name(dtype)) and np.array(value).astype(dtype) != value:
                    raise TwinrunError(f"--pad cannot fill '{name}', of {dtype}, with {value:g}.")

    def unbatched_input(self, arrays: Mapping[str, Array]) -> str | None:
        """An input that does not hold exactly one sample along its batch axis."""
        for name, array in arrays.items():
            axis = self.axes.get(name, 0)
            if not -array.ndim <= axis < array.ndim or array.shape[axis] != 1:
                return name
        return None

    def layout(self, arrays: Mapping[str, Array], *, padded: bool = False) -> Hashable:
        """Samples of one layout can share a batch; with `padded`, once they are padded."""
        return frozenset(
            (name, array.dtype, array.ndim if padded and name in self.pad else array.shape)
            for name, array in arrays.items()
        )

    def stack(
        self, samples: Sequence[Mapping[str, Array]], beside: Sequence[Mapping[str, Array]] = ()
    ) -> dict[str, Array]:
        """One request. `beside` are left out of it, but count towards the padded length."""
        if len(samples) == 1 and not beside:
            return dict(samples[0])
        request = {}
        for name in samples[0]:
            parts = [sample[name] for sample in samples]
            if name in self.pad:
                shape = widest([sample[name].shape for sample in (*samples, *beside)])
                parts = [self._padded(part, shape, self.pad[name]) for part in parts]
            request[name] = np.concatenate(parts, self.axes.get(name, 0))
        return request

    def real_part(self, padded: Shape, shape: Shape) -> tuple[slice, ...]:
        """Where something of `shape` lies once it is padded."""
        return tuple(
            slice(whole - size, whole) if self.pad_side == "left" else slice(size)
            for whole, size in zip(padded, shape, strict=True)
        )

    def _padded(self, array: Array, shape: Shape, value: float) -> Array:
        padded = np.full(shape, value, array.dtype)
        padded[self.real_part(shape, array.shape)] = array
        return padded

    def with_limits(self, signature: Signature) -> Signature:
        """A runner reads the batch limits off first axes. Read them off the given ones."""
        if not any(self.axes.values()):
            return signature
        ranges = [_sizes(each, self.axes.get(each.name, 0)) for each in signature.inputs]
        return replace(
            signature,
            min_batch=max((low for low, _ in ranges if low), default=None),
            max_batch=min((high for _, high in ranges if high), default=None),
        )


def _sizes(declared: Declared, axis: int) -> tuple[int | None, int | None]:
    if not declared.shape or not -len(declared.shape) <= axis < len(declared.shape):
        return None, None
    if profile := declared.profile:
        return profile.min[axis], profile.max[axis]
    return declared.shape[axis], declared.shape[axis]


def widest(shapes: Sequence[Shape]) -> Shape:
    """The least shape that holds each of these, which have one rank."""
    return tuple(map(max, zip(*shapes, strict=True)))
