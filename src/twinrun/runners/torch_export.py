"""Programs saved by `torch.export.save`."""

import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.runners.guard import import_own, require_declared_dtypes
from twinrun.runners.protocol import Declared, Signature, fixed_batch, shape_pattern, weights_dtype
from twinrun.runners.user_code import named_arrays, to_torch
from twinrun.tensors.dtypes import Array


class ExportedRunner:
    def __init__(self, path: Path, device: str | None) -> None:
        if not zipfile.is_zipfile(path):
            raise TwinrunError(f"cannot load {path}: it is no whole archive. Export it again.")
        self._torch = import_own("torch", "PyTorch", path)
        program = self._torch.export.load(path)
        if device:
            program = import_module("torch.export.passes").move_to_device_pass(program, device)
        self._module = program.module()
        self._layout = program.call_spec.in_spec
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        self._arguments = _user_arguments(program.graph_signature.input_specs)
        self._examples = {
            argument.name: examples[argument.name]
            for argument in self._arguments
            if isinstance(examples.get(argument.name), self._torch.Tensor)
        }
        inputs = tuple(_declared(name, example) for name, example in self._examples.items())
        smallest, largest = _batch_range(program, list(self._examples.values()))
        devices = sorted({str(example.device) for example in self._examples.values()})
        self.signature = Signature(
            f"torch.export {self._torch.__version__} on {', '.join(devices)}",
            inputs,
            _outputs(self._torch, program, examples),
            min_batch=fixed_batch(inputs) or smallest,
            max_batch=fixed_batch(inputs) or largest,
            precision=weights_dtype((_dtype(w), w.numel()) for w in program.state_dict.values()),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        require_declared_dtypes(self.signature, inputs)
        leaves = [
            to_torch(self._torch, inputs[argument.name], self._examples[argument.name].device)
            if argument.name in self._examples
            else argument.value  # A constant that the export baked in.
            for argument in self._arguments
        ]
        positional, keywords = self._layout.unflatten(leaves)
        with self._torch.no_grad():
            return named_arrays(self._module(*positional, **keywords))

    def close(self) -> None:
        del self._module


def _user_arguments(specs: list[Any]) -> list[Any]:
    return [spec.arg for spec in specs if spec.kind.name in ("USER_INPUT", "USER_OUTPUT")]


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _declared(name: str, example: Any) -> Declared:
    return Declared(name, _dtype(example), shape_pattern(example.shape))


def _outputs(torch: Any, program: Any, examples: dict[str, Any]) -> tuple[Declared, ...]:
    arguments = _user_arguments(program.graph_signature.output_specs)
    leaves = [examples.get(argument.name) for argument in arguments]
    # Name the outputs' positions, just as `run` will name their values.
    positions = [
        np.array(at) if isinstance(leaf, torch.Tensor) else None for at, leaf in enumerate(leaves)
    ]
    named = named_arrays(program.call_spec.out_spec.unflatten(positions))
    return tuple(_declared(name, leaves[int(position)]) for name, position in named.items())


def _batch_range(program: Any, examples: list[Any]) -> tuple[int | None, int | None]:
    sizes = [example.shape[0] for example in examples if example.dim()]
    symbols = {size.node.expr for size in sizes if not isinstance(size, int)}
    if len(symbols) != 1 or (limits := program.range_constraints.get(symbols.pop())) is None:
        return None, None
    # torch records 2 as the least size of any dynamic axis, yet accepts 1.
    return (
        int(limits.lower) if limits.lower > 2 else None,
        int(limits.upper) if limits.upper.is_Integer else None,
    )
