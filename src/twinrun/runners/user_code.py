"""Finding a user's function by name, and reading the arrays that it returns."""

import os
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from twinrun.base.errors import TwinrunError
from twinrun.runners.guard import RefusalText, one_line
from twinrun.sources.entries import Refused
from twinrun.sources.memory import read_nest
from twinrun.tensors.dtypes import Array
from twinrun.tensors.tensor import Tensor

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
    folder = _folder_of(place)
    _searched.add(folder)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    if not place.endswith(".py"):
        return import_module(place)
    # Loaded under a name of its own, or old/model.py and new/model.py would be one module.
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


def named_arrays(result: object) -> dict[str, Array]:
    """Flatten a nest: keys and field names joined by dots, `output_0` and on for a sequence."""
    if isinstance(result, list | tuple) and not hasattr(result, "_asdict"):
        result = {f"output_{position}": item for position, item in enumerate(result)}
    return {name or "output": array for name, array in flat_arrays(result).items()}


def flat_arrays(nest: object) -> dict[str, Array]:
    """Copies of the arrays and tensors in `nest`, by dotted key. A bare one is keyed by ""."""
    arrays = {}
    for entry in read_nest(nest, field_names=True):
        if not isinstance(entry, Tensor):
            what = (
                f"a value that cannot be read ({entry.reason})"
                if isinstance(entry, Refused)
                else "a str"
            )
            where = f" as '{entry.key}'" if entry.key else ""
            raise RefusalText(f"it returned {what}{where}. Return arrays or tensors only.")
        arrays[entry.key] = entry.read()
    return arrays


def to_torch(torch: Any, array: Array, device: Any) -> Any:
    raw = torch.from_numpy(array.reshape(-1).view(np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape).to(device)
