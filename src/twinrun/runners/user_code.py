"""Finding a user's function by name, and reading the arrays that it returns."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.runners.guard import RefusalText, one_line
from twinrun.tensors.dtypes import Array, numpy_dtype

_searched: set[Path] = set()
"""The folders that have been put on the import path for a user's code."""


def import_callable(reference: str) -> Callable[..., Any]:
    """`package.module:name` or `folder/file.py:name`. The working folder is searched first."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise TwinrunError(f"'{reference}' names no function. Write it as module:function.")
    try:
        found = reduce(getattr, name.split("."), _import(place))
    except (Exception, SystemExit) as error:
        raise TwinrunError(f"cannot import {reference}: {one_line(error)}") from error
    if not callable(found):
        raise TwinrunError(f"{reference} is a {type(found).__name__}. Name a function or a model.")
    return found


def refuse_borrowed_modules(reference: str) -> None:
    """A process holds one module of a name: two checkouts would run the same code, and agree."""
    place = reference.rpartition(":")[0]
    folder = _folder_of(place)
    for other in _searched - {folder}:
        for name, module in list(sys.modules.items()):
            # Not getattr, which makes lazy modules import things.
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if not str(file).startswith(os.path.join(other, name.partition(".")[0])):
                continue
            own = folder / Path(str(file)).relative_to(other)
            if own.is_file() and own != Path(place).resolve():
                raise TwinrunError(
                    f"{reference} would use {file} in place of {own}, since one process holds one "
                    f"module '{name}'. Check each engine alone with --save, and compare the two."
                )


def _folder_of(place: str) -> Path:
    return Path(place).resolve().parent if place.endswith(".py") else Path.cwd()


def _import(place: str) -> object:
    _search_first(_folder_of(place))
    if not place.endswith(".py"):
        return import_module(place)
    # Loaded under a name of its own, or old/model.py and new/model.py would be one module.
    from importlib.util import module_from_spec, spec_from_file_location

    path = Path(place).resolve()
    name = f"{path.stem}_{abs(hash(path)):x}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _search_first(folder: Path) -> None:
    _searched.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]


def named_arrays(result: object) -> dict[str, Array]:
    """Flatten a nest: keys and field names joined by dots, `output_0` and on for a sequence."""
    if isinstance(result, list | tuple) and not hasattr(result, "_asdict"):
        result = {f"output_{position}": item for position, item in enumerate(result)}
    arrays: dict[str, Array] = {}
    _flatten(result, "", arrays)
    return arrays


def _flatten(value: Any, name: str, arrays: dict[str, Array]) -> None:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__") and not isinstance(value, Mapping):
        value = {field: getattr(value, field) for field in value.__dataclass_fields__}
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            _flatten(item, f"{name}.{key}" if name else str(key), arrays)
    elif value is not None:
        name = name or "output"
        if name in arrays:
            raise RefusalText(f"it returned two values named '{name}'. Rename one of them.")
        arrays[name] = to_array(value, name)


def to_array(value: Any, name: str) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(torch, value)
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        what = type(value).__name__ + (f" as '{name}'" if name else "")
        raise RefusalText(f"it returned a {what}. Return arrays or tensors only.")
    return array


def _from_torch(torch: Any, tensor: Any) -> Array:
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    # Through bytes, since NumPy knows bfloat16 and fp8 only by way of ml_dtypes.
    raw: Array = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
    return raw.view(numpy_dtype(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)


def to_torch(torch: Any, array: Array, device: Any) -> Any:
    raw = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape).to(device)
