"""Whatever the bytes, the only outcomes are values or our own error.

For a long run: TWINRUN_FUZZ_RUNS=20000 pytest tests/sources/test_fuzz.py --timeout 0
"""

import contextlib
import io
import os
import pickletools
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.reading import read_range
from tests.sources.samples import NAMES
from twinrun.base.errors import UnreadableError
from twinrun.sources import collect

RUNS = int(os.environ.get("TWINRUN_FUZZ_RUNS", "60"))
TELLING_BYTES = [b"\0", b"\xff", b"\xff" * 4, b"\xff" * 7 + b"\x7f", b"-", b"9" * 20, b"[", b'"']
TELLING_OPCODES = [
    *(b"N", b"\x88", b")", b"]", b"}", b"K\0", b"K\1", b"J\xff\xff\xff\xff", b"J\xff\xff\xff\x7f"),
    *(b"\x8a\x09" + b"\x7f" * 9, b"G" + bytes(8), b"X\0\0\0\0", b"C\1a", b"h\1", b"h\5"),
]


def mutate_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, source = chance.randrange(len(data)), chance.randrange(len(data))
        new = chance.choice([chance.randbytes(1), data[source : source + 8], *TELLING_BYTES])
        data[at : at + chance.choice([len(new), len(new), 0, 5])] = new
    return bytes(data)


def mutate_pickle(data, chance):
    """Swaps whole values, so that most results still parse, and reach the code beyond."""
    opcodes = list(pickletools.genops(data))
    starts = [start for _, _, start in opcodes]
    parts = [data[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    pushes = [i for i, (op, _, _) in enumerate(opcodes) if op.stack_after and not op.stack_before]
    results = [i for i, (op, _, _) in enumerate(opcodes) if op.stack_after and op.name != "MARK"]
    for _ in range(chance.randint(1, 3)):
        new = chance.choice([chance.choice(TELLING_OPCODES), parts[chance.choice(pushes)]])
        parts[chance.choice(results)] += b"0" + new
    return b"".join(parts)


def mutate_member(data, chance):
    """Repacks a zip file around the change, so that its CRC does not hide it."""
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        members = {name: old.read(name) for name in old.namelist()}
    pickles = [name for name in members if name.endswith(".pkl")]
    name = chance.choice(pickles * 40 + list(members))
    members[name] = (mutate_pickle if name in pickles else mutate_bytes)(members[name], chance)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", chance.choice([0, 8])) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return packed.getvalue()


def read_everything(path):
    collection = collect(path)
    assert all(path.name in item.message for item in collection.unreadable)
    for tensor in collection.tensors:
        with contextlib.suppress(UnreadableError):
            read_range(tensor.values, 0, min(tensor.size, 10_000), 1000)
            tensor.values.verify()
    return bool(collection.unreadable)


@pytest.mark.parametrize("name", NAMES)
def test_mutated_files(tmp_path, samples, name):
    whole, path, refusals = samples[name], tmp_path / name, []
    deep = mutate_member if whole[:2] == b"PK" else mutate_pickle if ".pkl" in name else None
    mutators = [deep, deep, mutate_bytes] if deep else [mutate_bytes]

    # Hypothesis makes each of the mutators' choices, and so shrinks a failure to one small change.
    @settings(max_examples=RUNS)
    @given(st.sampled_from(mutators), st.randoms(note_method_calls=True))
    def read_mutant(mutate, chance):
        path.write_bytes(mutate(whole, chance))
        refusals.append(read_everything(path))

    read_mutant()
    assert any(refusals)
