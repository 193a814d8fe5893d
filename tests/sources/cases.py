"""Ordinary ways to save a tensor, each with the plain values that it stands for."""

import argparse
import collections
import dataclasses
import warnings
import zipfile
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import safetensors.torch
import torch
from polygraphy.comparator import RunResults

FP8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
INTS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["float16", "float32", "float64", "bfloat16", "bool", "complex64", *INTS, *FP8]
X = (torch.arange(24.0).reshape(2, 3, 4) - 7) / 4  # all distinct, so a wrong stride shows
A = X.numpy()
Pair = collections.namedtuple("Pair", "x step")
Record = dataclasses.make_dataclass("Record", ["x", "step"], namespace={"__module__": __name__})
Tagged = type("Tagged", (torch.Tensor,), {})
Case = collections.namedtuple("Case", "name suffix values write hints")
CASES = []


def sample(name):
    """A numpy array of the dtype: both ends of an integer range, every finite fp8 code."""
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    if name in INTS:
        info = np.iinfo(dtype)
        return np.array([[info.min, 1, 2], [3, info.max - 1, info.max]], dtype)
    if name in FP8:
        codes = np.arange(256, dtype=np.uint8).view(dtype)
        return codes[np.isfinite(codes.astype(np.float32))]
    if name == "bool":
        return A % 0.75 == 0
    return (A + 1j * A[::-1] if "complex" in name else A / np.float64(3)).astype(dtype)


def torch_sample(name):
    return torch.from_numpy(sample(name).view(np.uint8)).view(getattr(torch, name))


def plain(value):
    """Return (contiguous native-endian array of the logical values, true dtype name)."""
    name = str(value.dtype).removeprefix("torch.") if torch.is_tensor(value) else value.dtype.name
    if torch.is_tensor(value):
        value = value.dequantize() if value.is_quantized else value.detach().to_dense()
        value = (value.float() if name in ["bfloat16", *FP8] else value).numpy(force=True)
    dtype = value.dtype.name if hasattr(np, value.dtype.name) else "float32"
    return np.array(value, dtype=dtype, order="C"), name


def case(name, suffix, values, write, hints=()):
    keyed = values if isinstance(values, dict) else {"": values}
    CASES.append(Case(name, suffix, keyed, write, hints))


def pt(name, obj, values=None, suffix=".pt", **options):
    case(
        f"pt_{name}",
        suffix,
        obj if values is None else values,
        lambda path: torch.save(obj, path, **options),
    )


def torch_tensors():
    for name in [*DTYPES, "complex128"]:
        pt(name, torch_sample(name))
    z = torch_sample("complex64")
    noted = torch.nn.Parameter(X)
    noted.note = "a Python attribute"
    for name, tensor in {
        "transposed": X.permute(2, 0, 1),
        "offset": X[1],
        "stepped": X[:, 1:, ::2],
        "expanded": X[0, :, :1].expand(2, 3, 5),
        "overlapping": X.flatten().unfold(0, 4, 2),
        "channels_last": X[None].contiguous(memory_format=torch.channels_last),
        "scalar": X[1, 2, 1],
        "empty": torch.zeros(0, 3),
        "empty_past_end": X[2:, 3:],
        "conj_bit": z.conj(),
        "neg_bit": z.conj().imag,
        "uint32_offset": torch_sample("uint32")[1],
        "requires_grad": X.clone().requires_grad_(),
        "parameter": torch.nn.Parameter(X),
        "parameter_with_state": noted,
        "buffer": torch.nn.Buffer(X),
        "subclass": X.as_subclass(Tagged),
    }.items():
        pt(name, tensor)
    pt("sparse_coo", torch.sparse_coo_tensor([[0, 0, 2]], [1.0, 2.0, 5.0], (4,)))
    pt("sparse_csr", X[0].to_sparse_csr())
    pt("quantized", torch.quantize_per_tensor(X, 0.25, 3, torch.qint8))


def save_model_output(path):
    from transformers.modeling_outputs import BaseModelOutput  # Slow to import.

    torch.save(BaseModelOutput(last_hidden_state=X), path)


def torch_containers():
    layer = torch.nn.Linear(4, 3, bias=False)
    layer.weight.data = X[0].clone()
    loop = {"x": X}
    loop["self"] = loop
    for name, obj in {
        "dict": {"x": X, "step": 3, "tag": "a", "dtype": X.dtype, "device": X.device},
        "list": [X],
        "int_key": {7: X},
        "defaultdict": collections.defaultdict(list, x=[X]),
        "namedtuple": Pair(X, 3),
        "dataclass": Record(X, 3),
        "namespace": argparse.Namespace(x=X),
        "cycle": loop,
        "numpy_array": A,
    }.items():
        pt(name, obj, X)
    case("pt_model_output", ".pt", X, save_model_output)
    pt("state_dict", layer.state_dict(), X[0], suffix=".bin")
    pt("whole_module", layer, X[0], suffix=".pth")
    pt("numpy_fortran", A.T)
    pt("numpy_protocol5", A.T, pickle_protocol=5)
    pt("numpy_bfloat16", sample("bfloat16"))
    pt("numpy_scalar", np.float32(1.5))
    pt("shared_storage", {"all": X, "again": X, "row": X[1], "flipped": X.mT})
    pt("nested", {"a": {"b": [X, X + 1]}}, {"a.b.0": X, "a.b.1": X + 1})
    many = {f"layer{i}": X + i for i in range(12)}
    pt("twelve", many)
    pt("legacy_twelve", many, _use_new_zipfile_serialization=False)
    case("pt_torchscript", ".pt", X[0], torch.jit.trace(layer, X[0]).save)


def torch_archives():
    def patched(target, result):
        def write(path):
            with mock.patch(f"torch.serialization.{target}", return_value=result):
                torch.save(X, path)

        return write

    def renamed(path):
        torch.save(X, path.with_name("other.name.pt"))
        path.with_name("other.name.pt").rename(path)

    def repacked(compression, replacements):
        def write(path):
            torch.save(X, path)
            with zipfile.ZipFile(path) as old:
                records = {name: old.read(name) for name in old.namelist()} | replacements
            with zipfile.ZipFile(path, "w") as new:
                for name, data in records.items():
                    new.writestr(zipfile.ZipInfo(name), data, compression)

        return write

    for protocol in (1, 3, 4, 5):
        pt(f"protocol{protocol}", X, pickle_protocol=protocol)
    pt("legacy", X[1].T, _use_new_zipfile_serialization=False)
    pt("no_byteorder", X, _disable_byteorder_record=True)
    big = {"t/byteorder": b"big", "t/data/0": A.astype(">f4").tobytes()}
    for name, write in {
        "renamed": renamed,
        "no_crc": patched("get_crc32_options", False),
        "aligned_4096": patched("_get_storage_alignment", 4096),
        "deflated": repacked(zipfile.ZIP_DEFLATED, {}),
        # These two imitate a GPU and a big-endian machine.
        "cuda_tag": patched("location_tag", "cuda:0"),
        "big_endian": repacked(zipfile.ZIP_STORED, big),
    }.items():
        case(f"pt_{name}", ".pt", X, write)


def numpy_files():
    def npy(name, array, hints=(), version=None):
        def write(path):
            with path.open("wb") as file:
                np.lib.format.write_array(file, array, version)

        case(f"npy_{name}", ".npy", array, write, hints)

    for name, array in {
        "fortran": A.T,
        "big_endian": A.astype(">f4"),
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3), "f4"),
        "float16": sample("float16"),
    }.items():
        npy(name, array)
    npy("version2", A, version=(2, 0))
    npy("version3", A, version=(3, 0))
    npy("bfloat16_void", sample("bfloat16"), ["t=bfloat16"])  # header says '<V2'
    npy(
        "e4m3fn_void", sample("float8_e4m3fn"), ["t=float8_e4m3fn"]
    )  # '<V1': the file does not say which fp8
    npy("e5m2_f1", sample("float8_e5m2"))  # '<f1', which np.load rejects
    case("npy_pickled_dict", ".npy", A, lambda path: np.save(path, {"x": A}))
    case("npz_unnamed", ".npz", A, lambda path: np.savez(path, A))
    case("npz_compressed", ".npz", A.T, lambda path: np.savez_compressed(path, x=A.T))
    case("npz_slash_key", ".npz", A, lambda path: np.savez(path, **{"/block/out:0": A}))
    case("npz_with_extras", ".npz", A, lambda path: np.savez(path, x=A, tag="a", cfg=None))


def safetensors_files():
    odd = {"scalar": X[1, 2, 1].clone(), "empty": torch.zeros(0, 3)}
    for name, t in ({name: torch_sample(name) for name in DTYPES} | odd).items():
        case(
            f"safetensors_{name}",
            ".safetensors",
            t,
            lambda path, t=t: safetensors.torch.save_file({"x": t}, path, {"format": "pt"}),
        )


def onnx_files():
    arrays = {name: sample(name) for name in [*DTYPES, "complex128"]}
    arrays |= {
        "scalar": np.array(1.5, "f4"),
        "empty": np.zeros((0, 3), "f4"),
        "int4": np.array([-8, -1, 7], ml_dtypes.int4),
        "float4": np.array([-6, 0.5, 1.5], ml_dtypes.float4_e2m1fn),
    }
    for name, array in arrays.items():
        raw = onnx.numpy_helper.from_array(array)
        typed = onnx.helper.make_tensor("x", raw.data_type, array.shape, array.flatten())
        for form, proto in {"raw": raw, "typed": typed}.items():
            case(
                f"onnx_{form}_{name}", ".pb", array, lambda path, p=proto: onnx.save_tensor(p, path)
            )


def polygraphy_files():
    def saved(name, values, iterations):
        results = RunResults()
        results.add(iterations, runner_name="onnxrt-runner-N0-01/02/26-10:29:27")
        case(f"polygraphy_{name}", ".json", values, lambda path: results.save(str(path)))

    for name, value in {
        "numpy": A,
        "fortran": A.T,
        "torch_view": X[1].T,
        "torch_bfloat16": torch_sample("bfloat16"),
    }.items():
        saved(name, value, [{"x": value}])
    saved("two_outputs", {"x": A, "y": A + 1}, [{"x": A, "y": A + 1}])
    saved("two_iterations", {"0.x": A, "1.x": A + 1}, [{"x": A}, {"x": A + 1}])


with warnings.catch_warnings(action="ignore"):
    torch_tensors()
    torch_containers()
    torch_archives()
    numpy_files()
    safetensors_files()
    onnx_files()
    polygraphy_files()
