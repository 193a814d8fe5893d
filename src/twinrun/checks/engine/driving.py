"""Sending samples to an engine, alone or as a batch, and describing what went in and out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from twinrun.checks.engine.slots import Arrays, Single, SlotOutputs, cut
from twinrun.report.engine import Engine, Port
from twinrun.runners import Declared, Runner, Signature
from twinrun.runners.feeding import fit_inputs
from twinrun.runners.inputs import Sample
from twinrun.runners.setup import EngineSetup
from twinrun.runners.user_code import flat_arrays
from twinrun.tensors.dtypes import Array, dtype_name

Watcher = Callable[[Sequence[Sample], Arrays, Arrays], None]
"""Is shown the samples, the request and the response of every run."""
_Seen = dict[str, tuple[str, tuple[int, ...]]]


class Driver(ABC):
    def __init__(self, name: str, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self.watch: Watcher = lambda samples, request, response: None
        self._inputs: _Seen = {}
        self._outputs: _Seen = {}

    @abstractmethod
    def alone(self, sample: Sample) -> Arrays: ...

    @abstractmethod
    def together(
        self, members: Sequence[Single], constants: set[str], beside: Sequence[Single] = ()
    ) -> SlotOutputs:
        """One batch, padded as if those `beside` it were in it too."""

    def describe(self) -> Engine:
        signature = self.signature
        return Engine(
            name=self.name,
            runtime=signature.runtime,
            precision=signature.precision,
            min_batch=signature.min_batch,
            max_batch=signature.max_batch,
            options=signature.options,
            widened=signature.widened,
            inputs=_ports(signature.inputs, self._inputs),
            outputs=_ports(signature.outputs, self._outputs),
        )


class TensorDriver(Driver):
    def __init__(
        self, name: str, runner: Runner, setup: EngineSetup, rename: Callable[[Arrays], Arrays]
    ) -> None:
        super().__init__(name, setup.batching.with_limits(runner.signature))
        self._runner, self._rename = runner, rename
        self._cast, self._batching = setup.cast_inputs, setup.batching

    def request(self, samples: Sequence[Sample], beside: Sequence[Sample] = ()) -> Arrays:
        arrays = self._batching.stack([s.arrays for s in samples], [s.arrays for s in beside])
        return fit_inputs(arrays, self.signature, cast=self._cast)

    def run(self, samples: Sequence[Sample], beside: Sequence[Sample] = ()) -> Arrays:
        request = self.request(samples, beside)
        response = self._runner.run(request)
        if not self._outputs:
            self._inputs, self._outputs = _seen(request), _seen(response)
        self.watch(samples, request, response)
        return self._rename(_without_sequences(response))

    def copies(self, sample: Sample) -> list[Sample]:
        """The least request that holds the sample. An engine may take no batch of 1."""
        is_whole = sample.is_request and self._batching.unbatched_input(sample.arrays)
        return [sample] * (1 if is_whole else self.signature.min_batch or 1)

    def alone(self, sample: Sample) -> Arrays:
        copies = self.copies(sample)
        return {name: self._first(array, len(copies)) for name, array in self.run(copies).items()}

    def together(
        self, members: Sequence[Single], constants: set[str], beside: Sequence[Single] = ()
    ) -> SlotOutputs:
        response = self.run([m.sample for m in members], [m.sample for m in beside])
        layouts = {self._batching.layout(each.sample.arrays) for each in (*members, *beside)}
        padding = self._batching if len(layouts) > 1 else None
        singles, others = ([each.outputs for each in group] for group in (members, beside))
        return cut(response, singles, constants, padding, others)

    def takes_batches_of(self, sample: Sample) -> bool:
        """A stored request may hold a batch already, or weights among its inputs."""
        if not (sample.is_request and sample.arrays):
            return not sample.is_request
        axes = self._batching.axes
        return not self._batching.unbatched_input(sample.arrays) and all(
            port.shape[axes.get(port.name, 0)] is None
            if port.shape
            else all(array.dtype != object for array in sample.arrays.values())  # A sequence.
            for port in self.signature.inputs
        )

    def _first(self, array: Array, size: int) -> Array:
        """The first of `size` copies."""
        for axis in (*self._batching.axes.values(), 0):
            if size > 1 and -array.ndim <= axis < array.ndim and array.shape[axis] == size:
                return array.take([0], axis)
        return array


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSU"


def _without_sequences(response: Arrays) -> Arrays:
    """Each tensor of an ONNX sequence becomes an output of its own."""
    outputs: Arrays = {}
    for name, array in response.items():
        if array.dtype != object:
            outputs[name] = array
        elif all(isinstance(item, str | bytes) for item in array.flat):
            # A string with no axis would be taken for a note, and not judged.
            outputs[name] = np.array(array.tolist(), str).reshape(array.shape or 1)
        else:
            outputs |= flat_arrays({name: list(array)})
    return outputs


def stored_outputs(sample: Sample) -> Arrays:
    return _without_sequences(dict(sample.expected))


def _seen(arrays: Mapping[str, Array]) -> _Seen:
    return {name: (dtype_name(array.dtype), array.shape) for name, array in arrays.items()}


def _ports(declarations: Sequence[Declared], seen: _Seen) -> list[Port]:
    ports = {
        name: Port(name=name, dtype=dtype, shape=shape) for name, (dtype, shape) in seen.items()
    }
    for declared in declarations:
        port = ports.setdefault(declared.name, Port(name=declared.name))
        port.declared_dtype, port.declared_shape = declared.dtype, declared.shape
        port.profile = declared.profile
    return list(ports.values())
