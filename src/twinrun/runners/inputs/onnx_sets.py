"""ONNX's own test folders: `test_data_set_N` holds one request, and the result that it expects."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.base.ordering import natural_key
from twinrun.runners.guard import one_line
from twinrun.runners.inputs.sample import Sample
from twinrun.runners.onnx_values import as_array
from twinrun.tensors.dtypes import Array

_SET = re.compile(r"test_data_set_\d+", re.IGNORECASE)


def list_sets(folder: Path) -> list[Path]:
    """The test folders at or under `folder`. One with a result is such a folder under any name."""
    folders = [folder, *(path for path in folder.rglob("[!.]*") if path.is_dir())]
    sets = [p for p in folders if _SET.fullmatch(p.resolve().name) or (p / "output_0.pb").exists()]
    return sorted(sets, key=lambda path: natural_key(str(path)))


def numbered_files(folder: Path, side: str) -> list[Path]:
    """`input_0.pb` and on, or `output_0.pb` and on."""
    found = {path.name for path in folder.glob(f"{side}_*.pb")}
    names = [f"{side}_{number}.pb" for number in range(len(found))]
    if missing := [name for name in names if name not in found]:
        raise TwinrunError(f"{folder} lacks {missing[0]}. Number its {side}s from 0, with no gap.")
    return [folder / name for name in names]


def read_set(index: int, name: str, folder: Path, input_names: Sequence[str]) -> Sample:
    inputs, outputs = (_read_side(folder, side) for side in ("input", "output"))
    if len(inputs) == len(input_names) and inputs.keys().isdisjoint(input_names):
        inputs = dict(zip(input_names, inputs.values(), strict=True))  # As ONNX's runner does.
    return Sample(index, name, str(folder), inputs, expected=outputs, is_request=True)


def _read_side(folder: Path, side: str) -> dict[str, Array]:
    files = numbered_files(folder, side)
    named = [_read_value(file) for file in files]
    if len({name for name, _ in named if name}) == len(files):
        return dict(named)
    return {file.stem: value for file, (_, value) in zip(files, named, strict=True)}


def _read_value(file: Path) -> tuple[str, Array]:
    """The file does not say whether it holds a tensor, a sequence or an optional value."""
    onnx = import_extra("onnx", "onnx", "reading ONNX's test folders")
    read = onnx.numpy_helper
    kinds: list[tuple[Any, Any]] = [
        (onnx.TensorProto, lambda tensor: read.to_array(tensor, str(file.parent))),
        (onnx.SequenceProto, read.to_list),
        (onnx.OptionalProto, read.to_optional),
    ]
    errors = []
    for kind, convert in kinds:
        try:
            message = kind.FromString(file.read_bytes())
            size = message.ByteSize()
            message.DiscardUnknownFields()
            if not 0 < size == message.ByteSize():
                raise ValueError("it is empty, or has fields that ONNX does not know")
            return message.name, as_array(convert(message))
        except Exception as error:
            errors.append(error)
    raise TwinrunError(f"cannot read {file} as a tensor: {one_line(errors[0])}. Save it again.")
