"""Sending samples to an engine, alone or as a batch, and describing what went in and out."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xxhash

from twinrun.report.engine import Engine, Port
from twinrun.runners import Declared, Runner
from twinrun.runners.inputs import Sample
from twinrun.tensors.dtypes import Array, dtype_name

Arrays = dict[str, Array]
Watcher = Callable[[Sequence[Sample], Arrays, Arrays], None]
"""Is shown the samples, the request and the response of every run."""
_Seen = dict[str, tuple[str, tuple[int, ...]]]


class Driver:
    def __init__(self, name: str, runner: Runner, watch: Watcher | None = None) -> None:
        self.name = name
        self.signature = runner.signature
        self._runner = runner
        self._watch = watch
        self._inputs: _Seen = {}
        self._outputs: _Seen = {}

    @property
    def input_names(self) -> list[str]:
        return [declared.name for declared in self.signature.inputs if not declared.optional]

    def run(self, samples: Sequence[Sample]) -> Arrays:
        request = {
            name: np.concatenate([sample.arrays[name] for sample in samples])
            for name in samples[0].arrays
        }
        response = self._runner.run(request)
        if not self._outputs:
            self._inputs, self._outputs = _seen(request), _seen(response)
        if self._watch:
            self._watch(samples, request, response)
        return {name: _digests(a) if is_text(a) else a for name, a in response.items()}

    def alone(self, sample: Sample) -> Arrays:
        """The sample with no other beside it. An engine that takes no batch of 1 gets copies."""
        size = self.signature.min_batch or 1
        return {
            name: array[:1] if array.shape[:1] == (size,) else array
            for name, array in self.run([sample] * size).items()
        }

    def describe(self) -> Engine:
        signature = self.signature
        return Engine(
            name=self.name,
            runtime=signature.runtime,
            precision=signature.precision,
            min_batch=signature.min_batch,
            max_batch=signature.max_batch,
            inputs=_ports(signature.inputs, self._inputs),
            outputs=_ports(signature.outputs, self._outputs),
        )


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSU"


def _digests(texts: Array) -> Array:
    """A number for each string, so that a label that changes is a difference like any other."""
    encoded = (text if isinstance(text, bytes) else str(text).encode() for text in texts.flat)
    digests = [xxhash.xxh3_64_intdigest(text) for text in encoded]
    return np.array(digests, np.uint64).reshape(texts.shape)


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
