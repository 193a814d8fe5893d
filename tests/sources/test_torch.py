"""What torch saves reads as torch itself would read it, from a file and from memory alike."""

import argparse
import collections
import dataclasses
import enum
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.sources.reading import arrays_of, lists_of, outcome, read_range, refusal_of
from twinrun.sources import collect

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.arange(24.0).reshape(4, 6) - 7
SPARSE = X * (X % 3 == 0)
Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(slots=True)
class Slotted:
    x: torch.Tensor
    step: int


class Listed(list):
    pass


def saved(tmp_path, value, **options):
    torch.save(value, tmp_path / "t.pt", **options)
    return tmp_path / "t.pt"


def with_scale(tensor):
    tensor.scale = X[0]
    return tensor


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_has_the_names_and_values_of_the_object_in_memory(tmp_path, protocol, zipped):
    big = np.arange(6000, dtype=np.float32).reshape(10, 20, 30)
    nest = {
        "point": Point(X.T, 2.5),
        "namespace": argparse.Namespace(x=X[1], text="skipped", path=Path("a/b")),
        "queue": collections.deque([X, X + 1]),
        "listed": Listed([X]),
        "max": X.max(0),
        "size": X.shape,
        "tokens": [5, 2**40, -1],
        "mixed": [2**60 + 1, 0.5],
        "wide": 2**100 + 1,
        "complex": 1 + 2j,
        "flag": True,
        "colour": Colour.GREEN,
        "module": torch.nn.Sequential(torch.nn.BatchNorm1d(2)),
        "attached": [with_scale(X.clone()), with_scale(torch.nn.Parameter(X))],
        "keys": {(1, "a"): X, np.int64(3): X, Colour.RED: X, None: X, b"k": X, Path("p/q"): X},
        "numpy": [big, big.T, big.transpose(1, 0, 2), big.astype(">i2"), np.float16(2), big[:0]],
        "objects": np.array([X.numpy(), None, np.arange(2)], dtype=object),
        "masked": np.ma.array([1.0, 2.0], mask=[False, True]),
        "fields": np.array([(1, [2.0, 3.0])], dtype=[("a", ">i4"), ("b", "f4", (2,))]),
        "times": np.array([3], dtype="datetime64[s]"),
        "picture": Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)),
    }
    if protocol > 1:
        nest["slotted"] = Slotted(X, 3)
    path = saved(tmp_path, nest, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)

    expected = {f"t:{name}": values for name, values in lists_of(nest).items()}
    assert lists_of(path) == expected
    assert expected["t:point.0"] == X.T.tolist()
    assert expected["t:numpy.2"] == big.transpose(1, 0, 2).tolist()
    assert expected["t:mixed.0"] == 2**60 + 1
    assert expected["t:attached.1.scale"] == X[0].tolist()
    assert expected["t:module.0.running_var"] == [1, 1]
    assert expected["t:fields.b"] == [[2, 3]]
    assert expected["t:masked.mask"] == [False, True]


@pytest.mark.parametrize("protocol", range(6))
def test_plain_pickles(tmp_path, protocol):
    big = torch.arange(5000.0)
    path = tmp_path / "t.pkl"
    path.write_bytes(pickle.dumps({"x": X.T, "big": big[1::2], "n": np.arange(3)}, protocol))
    assert lists_of(path) == {"t:x": X.T.tolist(), "t:big": big[1::2].tolist(), "t:n": [0, 1, 2]}


def test_several_pickles_in_one_file(tmp_path):
    (tmp_path / "t.pkl").write_bytes(pickle.dumps(np.ones(1)) + pickle.dumps(np.zeros(1)))
    assert lists_of(tmp_path) == {"t:0": [1], "t:1": [0]}


@pytest.mark.parametrize("zipped", [True, False])
def test_a_second_save_to_one_handle_is_not_dropped(tmp_path, zipped):
    with open(tmp_path / "t.pt", "wb") as file:
        for tensor in (X, X + 1):
            torch.save(tensor, file, _use_new_zipfile_serialization=zipped)
    assert "file of its own" in refusal_of(tmp_path / "t.pt")


UNUSUAL = {
    "coo_hybrid": SPARSE.to_sparse(1),
    "coo_empty": torch.zeros(2, 3).to_sparse(),
    "coo_bfloat16": SPARSE.bfloat16().to_sparse(),
    "csc": SPARSE.to_sparse_csc(),
    "bsr": SPARSE.to_sparse_bsr((2, 3)),
    "bsc": SPARSE.to_sparse_bsc((2, 2)),
    "csr_batched": torch.stack([SPARSE, SPARSE.flip(1)]).to_sparse_csr(),
    "per_tensor": torch.quantize_per_tensor(X / 3, 0.1, 30, torch.quint8).t(),
    "per_channel": torch.quantize_per_channel(
        X / 3, torch.linspace(0.1, 0.7, 6).double(), torch.arange(6), 1, torch.qint8
    ),
    "complex32": torch.complex(X, X + 1).to(torch.complex32).conj(),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_sparse_quantised_and_half_complex_values(tmp_path, name):
    tensor = UNUSUAL[name]
    dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    expected = dense.to(torch.complex64).flatten().tolist()
    for source in (saved(tmp_path, tensor), tensor):
        (found,) = collect(source).tensors
        assert (found.shape, f"torch.{found.dtype}") == (tensor.shape, str(tensor.dtype))
        assert read_range(found.values, 3, found.size, 5).tolist() == expected[3:]


def test_packed_float4_reads_alike_from_torch_and_safetensors(tmp_path):
    from safetensors.torch import save_file

    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"x": packed}, tmp_path / "s.safetensors")
    for source in (packed, saved(tmp_path, packed), tmp_path / "s.safetensors"):
        (found,) = collect(source).tensors
        assert (found.dtype, found.read().tolist()) == ("float4_e2m1fn", [[0.5, 1, 6, -6]])
        assert read_range(found.values, 1, 3, 1).tolist() == [1, 6]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested_tensors_give_their_values(tmp_path, layout):
    def rows(last):
        nested = torch.nested.nested_tensor([X[:1], torch.full((2, 6), last)], layout=layout)
        return lists_of(saved(tmp_path, nested))

    assert rows(1.0).keys() == rows(2.0).keys()
    assert rows(1.0) != rows(2.0)


def test_true_is_one_whatever_its_byte(tmp_path):
    flags = torch.tensor([0, 2, 255, 1], dtype=torch.uint8).view(torch.bool)
    for value in (flags, flags.reshape(2, 2).T):
        for source in (value, saved(tmp_path, value)):
            (array,) = arrays_of(source).values()
            assert array.view(np.uint8).ravel().tolist() == [0, 1, 1, 1]


def test_a_bare_storage(tmp_path):
    storage = torch.tensor([1, 2], dtype=torch.uint8).untyped_storage()
    assert lists_of(saved(tmp_path, storage)) == {"t": [1, 2]}


def test_a_frozen_script_keeps_its_weights_among_the_constants(tmp_path):
    layer = torch.nn.Linear(6, 4, bias=False).eval()
    torch.jit.freeze(torch.jit.trace(layer, X)).save(tmp_path / "t.pt")
    assert lists_of(tmp_path)["t:constants.0"] == layer.weight.tolist()


def test_a_meta_tensor_is_refused_and_its_neighbour_read(tmp_path):
    nest = {"meta": torch.empty(2, device="meta"), "x": X[0]}
    for source in (nest, saved(tmp_path, nest)):
        arrays, errors = outcome(source)
        assert [array.tolist() for array in arrays.values()] == [X[0].tolist()]
        assert ["holds no values" in message for message in errors.values()] == [True]


def test_skip_data_is_refused(tmp_path):
    assert lists_of(saved(tmp_path, torch.zeros(3))) == {"t": [0, 0, 0]}
    with torch.serialization.skip_data():
        path = saved(tmp_path, X)
    assert "skip_data" in refusal_of(path)


def test_real_data_whose_crc_is_zero(tmp_path):
    path = saved(tmp_path, torch.tensor([0x6DD90A9D], dtype=torch.int32))
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("t/data/0").CRC == 0
    assert lists_of(path) == {"t": [0x6DD90A9D]}


def test_a_dtensor_is_labelled_as_a_local_shard(tmp_path):
    import torch.distributed as distributed
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        sharded = DTensor.from_local(X, DeviceMesh("cpu", [0, 1]), [Shard(0)])
        collections_ = [collect({"w": sharded}), collect(saved(tmp_path, {"w": sharded}))]
    finally:
        distributed.destroy_process_group()
    assert sharded.shape == (8, 6)
    for collection in collections_:
        (found,) = collection.tensors
        assert (found.key, found.label) == ("w", "local shard of a DTensor")
        assert found.read().tolist() == X.tolist()


def test_what_cannot_be_paired_is_refused(tmp_path):
    for protocol in (2, 4):
        assert "set of tensors" in refusal_of(saved(tmp_path, {X}, pickle_protocol=protocol))
    assert "set of tensors" in outcome({"s": {X}})[1]["s"]
    assert "iterator" in outcome({"s": iter([X])})[1]["s"]


def test_nothing_in_a_pickle_runs(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    assert list(arrays_of(saved(tmp_path, {"x": X, "other": Maker()}))) == ["t:x"]
    assert not (tmp_path / "made").exists()


def test_reading_never_imports_torch(tmp_path):
    script = "import sys, twinrun; print(twinrun.load(sys.argv[1])['t'], 'torch' in sys.modules)"
    command = [sys.executable, "-c", script, saved(tmp_path, torch.ones(1).bfloat16())]
    assert subprocess.check_output(command, text=True) == "[1] False\n"
