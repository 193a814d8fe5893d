"""Looking inside a torch model that runs in this process: a module, a function or a `.pt2`."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.checks.locate.modules.reading import TapeReader
from twinrun.checks.locate.recording import Recordable, Recording
from twinrun.checks.locate.store import TensorStore
from twinrun.probe.imports import when_imported
from twinrun.probe.layers.tape import Tape
from twinrun.runners import EngineSpec, engine_name, open_runner
from twinrun.tensors.dtypes import Array


@cache
def watch_compiling() -> None:
    """Call before a model first runs: a region shows its ops only if we saw it being compiled."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset_code_caches()
    when_imported(
        "torch._dynamo.output_graph",
        lambda module: import_module("twinrun.probe.layers.regions").watch_compiler(module),
    )


def open_module(spec: EngineSpec) -> Recordable:
    watch_compiling()
    return _TorchBuild(spec)


class _TorchBuild:
    def __init__(self, spec: EngineSpec) -> None:
        self._runner = open_runner(spec)
        self._no_torch = TwinrunError(
            f"{engine_name(spec)} ran no torch op, so it shows no layers. Give the torch model "
            "or the ONNX file that it calls, or compare its outputs with twinrun engine."
        )

    def record(self, inputs: Mapping[str, Array], values: TensorStore) -> Recording:
        if "torch" not in sys.modules:
            raise self._no_torch
        from twinrun.probe.layers import replay
        from twinrun.probe.layers.mode import TapeMode
        from twinrun.probe.layers.storages import TapedStorages
        from twinrun.probe.layers.taping import Taping

        tape = Tape()
        storages = TapedStorages(
            tape, keep=lambda data: values.spill.keep(np.array(data)), borrow=lambda read: read
        )
        mode = TapeMode(Taping(tape, storages, boundary=sys._getframe()), waiting=False)
        mode.start()
        try:
            outputs = self._runner.run(inputs)
        finally:
            mode.stop()
        if not (tape.ops or tape.stopped):
            raise self._no_torch
        reader = TapeReader(tape, lambda block: block())
        reader.take_as_inputs(inputs)
        ends = {name: reader.find_output(array) for name, array in outputs.items()}
        return reader.recording(
            values,
            {name: outputs[name] if end is None else end for name, end in ends.items()},
            replay.run,
        )
