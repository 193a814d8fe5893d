"""One small file of each format, from its real writer, to be damaged."""

import pickle

import numpy as np
import onnx
import torch
from PIL import Image
from polygraphy.comparator import RunResults
from safetensors.torch import save_file

from tests.sources.media import FRAMES
from tests.sources.reading import deflate

X = torch.arange(24.0).reshape(4, 6) - 7
A = X.numpy()


def nest():
    return {
        "x": X.T,
        "half": torch.nn.Parameter(X.bfloat16()[1:]),
        "conj": torch.complex(X, X).conj(),
        "wide": X.abs().to(torch.uint16),
        "sparse": [X.relu().to_sparse(), X.relu().to_sparse_bsr((2, 2))],
        "quantised": torch.quantize_per_channel(X, torch.ones(4), torch.zeros(4), 0, torch.quint8),
        "numpy": [A.T, np.float16(1), np.zeros(2, [("a", "i2", (2,))]), np.zeros(1, "M8[s]")],
        (1, np.int64(2)): {"loss": 0.5, "ids": [1, 2], "size": X.shape, "set": {1}},
    }


def write_samples(folder):
    """Returns each file's bytes by its name."""
    torch.save(X, folder / "bare.pt")
    torch.save(nest(), folder / "nest.pt")
    torch.save(X, folder / "deflated.pt")
    deflate(folder / "deflated.pt")
    torch.save(nest(), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    (folder / "text.pkl").write_bytes(pickle.dumps({"x": X, "a": A, "n": 1.5}, 0))
    (folder / "plain.pkl").write_bytes(pickle.dumps(nest(), 5))
    np.save(folder / "fortran.npy", A.T)
    np.save(folder / "objects.npy", {"a": A})
    np.savez(folder / "stored.npz", a=A, b=A.T)
    np.savez_compressed(folder / "compressed.npz", a=A, b=A.T)
    save_file({"x": X, "half": X.half()}, folder / "two.safetensors")
    onnx.save_tensor(onnx.numpy_helper.from_array(A), folder / "raw.pb")
    typed = onnx.helper.make_tensor("x", onnx.TensorProto.FLOAT16, A.shape, A.ravel())
    typed.ClearField("name")
    onnx.save_tensor(typed, folder / "typed.pb")
    results = RunResults()
    results.add([{"a": A, "x": X}], runner_name="runner")
    results.save(str(folder / "outputs.json"))
    for name in ("frame.png", "frame.jpg"):
        Image.fromarray(FRAMES[0, :8, :8]).save(folder / name)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


NAMES = (
    *("bare.pt", "nest.pt", "deflated.pt", "legacy.pt", "text.pkl", "plain.pkl", "fortran.npy"),
    *("objects.npy", "stored.npz", "compressed.npz", "two.safetensors", "raw.pb", "typed.pb"),
    *("outputs.json", "frame.png", "frame.jpg"),
)
