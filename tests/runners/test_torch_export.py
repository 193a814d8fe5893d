import numpy as np
import pytest
import torch

from tests.runners.models import WEIGHTS, request
from tests.runners.suite import StrictSuite
from twinrun.runners import Declared, RefusedError, open_runner


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.from_numpy(WEIGHTS))

    def forward(self, x, *, ids):
        return {"y": x @ self.weights, "next": ids + 1}


class Scaler(torch.nn.Module):
    def forward(self, x, factor):
        return x * factor, x.sum(1).bfloat16()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.pt2"
    x, ids = map(torch.from_numpy, request(2).values())
    batch = {0: torch.export.Dim("batch", max=4)}
    shapes = {"x": batch, "ids": batch}
    torch.export.save(torch.export.export(Model(), (x,), {"ids": ids}, dynamic_shapes=shapes), path)
    return path


class TestTorchExport(StrictSuite):
    @pytest.fixture
    def runner(self, path):
        return open_runner(path)


def test_the_exported_range_is_the_batch_limit(path):
    runner = open_runner(f"{path}@cpu")
    signature = runner.signature
    assert (signature.min_batch, signature.max_batch, signature.precision) == (None, 4, "float32")
    with pytest.raises(RefusedError, match=r"failed on x float32 \[5, 3\]"):
        runner.run(request(5))


def test_constant_arguments_and_tuples(tmp_path):
    torch.export.save(torch.export.export(Scaler(), (torch.ones(1, 2), 3)), tmp_path / "m.pt2")
    runner = open_runner(tmp_path / "m.pt2")
    assert runner.signature.inputs == (Declared("x", "float32", (1, 2)),)
    assert runner.signature.outputs[1] == Declared("output_1", "bfloat16", (1,))
    outputs = runner.run({"x": np.ones((1, 2), np.float32)})
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "output_0": [[3, 3]],
        "output_1": [2],
    }
