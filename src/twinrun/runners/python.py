"""A Python callable as an engine."""

import inspect
import platform
import sys
from collections.abc import Callable, Mapping
from typing import Any

from twinrun.runners.protocol import Declared, Signature
from twinrun.runners.user_code import (
    import_callable,
    named_arrays,
    refuse_borrowed_modules,
    to_torch,
)
from twinrun.tensors.dtypes import Array


class PythonRunner:
    """Calls `function(**inputs)`. A torch module gets tensors on its device; others get NumPy."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        torch: Any = sys.modules.get("torch")
        self._torch = torch if torch and isinstance(function, torch.nn.Module) else None
        module: Any = function if self._torch else None
        self._inputs = _parameters(function if module is None else module.forward)
        weights = () if module is None else module.parameters()
        floats = (str(w.dtype).removeprefix("torch.") for w in weights if w.is_floating_point())
        self.signature = Signature(
            f"Python {platform.python_version()}",
            tuple(
                Declared(parameter.name, optional=parameter.default is not parameter.empty)
                for parameter in self._inputs
            ),
            warnings=(_TRAINING,) if getattr(module, "training", False) else (),
            float_inputs=next(floats, None),
        )

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if self._torch is None:
            return named_arrays(self._call(inputs))
        module: Any = self._function
        device = next((weight.device for weight in module.parameters()), "cpu")
        tensors = {name: to_torch(self._torch, array, device) for name, array in inputs.items()}
        with self._torch.no_grad():
            return named_arrays(self._call(tensors))

    def _call(self, inputs: Mapping[str, Any]) -> object:
        keywords = dict(inputs)
        by_position = [each.name for each in self._inputs if each.kind is each.POSITIONAL_ONLY]
        positional = [keywords.pop(name) for name in by_position if name in keywords]
        return self._function(*positional, **keywords)

    def close(self) -> None:
        """The callable belongs to the user."""


class ImportedRunner(PythonRunner):
    """A callable that is named as `module:function`."""

    def __init__(self, reference: str) -> None:
        super().__init__(import_callable(reference))
        self._reference = reference
        self._modules_seen = 0

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = super().run(inputs)
        if len(sys.modules) != self._modules_seen:  # A function may import when it is called.
            refuse_borrowed_modules(self._reference)
            self._modules_seen = len(sys.modules)
        return outputs


_TRAINING = (
    "The module is in training mode, where dropout is random and batch normalisation mixes the "
    "samples of a batch. Call .eval() on it."
)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named parameters. Empty for a function that takes any keyword, or does not say."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return []
    return [each for each in parameters if each.kind is not each.VAR_POSITIONAL]
