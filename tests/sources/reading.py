"""Short ways to ask what the readers find."""

import re
import zipfile

import numpy as np

from twinrun.base.errors import UnreadableError
from twinrun.sources import collect
from twinrun.sources.hints import parse_hint


def outcome(source, *hints):
    """Arrays and error messages by row name."""
    collection = collect(source, [parse_hint(hint) for hint in hints])
    arrays, errors = {}, {item.name: item.message for item in collection.unreadable}
    for tensor in collection.tensors:
        try:
            arrays[tensor.name] = tensor.read()
        except UnreadableError as error:
            errors[tensor.name] = str(error)
    return arrays, errors


def arrays_of(source, *hints):
    arrays, errors = outcome(source, *hints)
    assert not errors, errors
    return arrays


def lists_of(source, *hints):
    return {name: array.tolist() for name, array in arrays_of(source, *hints).items()}


def refusal_of(path, *hints):
    """The one error that a file gives, which must name it."""
    _, errors = outcome(path, *hints)
    (message,) = set(errors.values())
    assert path.name in message
    return message


def read_range(values, start, stop, size):
    """Joins the blocks, holding them to what the `Values` protocol promises."""
    blocks = []
    for block in values.blocks(start, stop, size):
        assert block.ndim == 1
        assert block.flags.c_contiguous
        assert block.flags.aligned
        assert block.dtype.isnative
        blocks.append(block.copy())
    assert [block.size for block in blocks] == [
        min(size, stop - first) for first in range(start, stop, size)
    ]
    return np.concatenate(blocks) if blocks else np.empty(0)


def flip_bit(path, found):
    """Damage the file where it holds those bytes."""
    data = bytearray(path.read_bytes())
    data[data.index(found)] ^= 1
    path.write_bytes(data)


def deflate(path):
    """Repack a zip file with compression, as an archiver would."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in members.items():
            new.writestr(name, data)


def printed_map(output):
    """The `[[map]]` entries that a comparison suggests, as a user would copy them."""
    entry = r"(?m)^ *(?:\[\[map\]\]|(?:side|from|to|join|count|permute) = .*)$"
    return "\n".join(re.findall(entry, output))
