"""The promises of the protocol, kept in one place for every runtime."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError, suggestion
from twinrun.runners.feeding import is_float
from twinrun.runners.protocol import Declared, RefusedError, Runner, Signature, show_shape
from twinrun.tensors.dtypes import Array, dtype_name

_LONGEST_REASON = 400


class Guarded:
    """Checks each request first, and turns whatever a runtime raises into a RefusedError."""

    def __init__(self, name: str, runner: Runner) -> None:
        self.signature = runner.signature
        self._name = name
        self._runner = runner
        self._closed = False

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self._closed:
            raise RefusedError(f"{self._name} is closed. Open it again.")
        if problem := _problem(self.signature, inputs):
            raise RefusedError(f"{self._name} {problem}")
        # Copies both ways: a model may work in place on its input, or reuse its output buffer,
        # and then two results would agree because they are the same memory.
        request = {name: _own(array) for name, array in inputs.items()}
        try:
            outputs = self._runner.run(request)
        except TwinrunError:
            raise
        except (Exception, SystemExit) as error:
            raise RefusedError(
                f"{self._name} failed on {_describe(inputs)}: {one_line(error)}"
            ) from error
        if not outputs:
            raise RefusedError(f"{self._name} returned no outputs for {_describe(inputs)}.")
        return {name: _own(array) for name, array in outputs.items()}

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._runner.close()


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, RefusalText):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def brief(reason: str) -> str:
    """A server's words on one line. Of a Python traceback, only the last line says why."""
    if reason.startswith("Traceback"):
        reason = reason.strip().rpartition("\n")[2]
    reason = " ".join(reason.split()).removesuffix(".")
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}..."


class RefusalText(Exception):
    """A runtime's reason, already fit to show. The guard adds the engine and the request."""


def require_declared_dtypes(signature: Signature, inputs: Mapping[str, Array]) -> None:
    """For runtimes that would cast an input without a word, or read its bytes as another type."""
    for declared in signature.inputs:
        given = dtype_name(inputs[declared.name].dtype)
        if declared.dtype not in (None, "string", given):
            castable = is_float(given) and is_float(declared.dtype)
            advice = "Add --cast-inputs, or give" if castable else "Give"
            raise RefusalText(
                f"it takes '{declared.name}' as {declared.dtype}. {advice} it in that dtype."
            )


def import_own(module: str, title: str, engine: Path | str) -> Any:
    """Import a runtime that no extra installs, since it must be the one that made the file."""
    try:
        return import_module(module)
    except ImportError as error:
        raise TwinrunError(
            f"running {engine} needs {title} ({error}). Install the version that made it."
        ) from None


def _own(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="), order="C", copy=True)


def _describe(inputs: Mapping[str, Array]) -> str:
    return ", ".join(
        f"{name} {dtype_name(array.dtype)} {show_shape(array.shape)}"
        for name, array in inputs.items()
    )


def _problem(signature: Signature, inputs: Mapping[str, Array]) -> str | None:
    declared = {tensor.name: tensor for tensor in signature.inputs}
    if not declared:
        return None
    for name in inputs:
        if name not in declared:
            return f"has no input '{name}'. {suggestion(name, declared)}"
    for name, tensor in declared.items():
        if name not in inputs:
            if tensor.optional:
                continue
            return f"also needs the input '{name}'. Add it to every sample."
        if problem := _shape_problem(tensor, inputs[name].shape):
            return problem
    return None


def _shape_problem(declared: Declared, shape: tuple[int, ...]) -> str | None:
    if declared.shape is None:
        return None
    rank_fits = len(shape) == len(declared.shape)
    pairs = enumerate(zip(declared.shape, shape, strict=False))
    wrong = [axis for axis, (wanted, size) in pairs if wanted not in (None, size)]
    if rank_fits and not wrong:
        return None
    advice = (
        "Its batch size is fixed: use that size, or export it with a dynamic first axis."
        if rank_fits and wrong == [0]
        else "Check the size and layout of the inputs."
    )
    return (
        f"takes '{declared.name}' in the shape {show_shape(declared.shape)}, "
        f"not {show_shape(shape)}. {advice}"
    )
