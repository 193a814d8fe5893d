import sys
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
import torch

from tests.runners.models import model
from tests.runners.suite import RunnerSuite
from twinrun.runners import RefusedError, engine_name, open_runner

X = {"x": np.ones((1, 2), np.float32)}


class TestCallable(RunnerSuite):
    @pytest.fixture
    def runner(self):
        return open_runner("python:tests.runners.models:model")


def test_a_callable_is_named_as_it_would_be_typed():
    assert engine_name(model) == "python:tests.runners.models:model"


def test_work_in_place_reaches_neither_the_input_nor_earlier_outputs():
    total = np.zeros((1, 2), np.float32)

    def accumulate(x):
        x *= 2
        return np.add(total, x, out=total)

    runner = open_runner(accumulate)
    first, second = runner.run(X), runner.run(X)
    assert [each.max() for each in (X["x"], first["output"], second["output"])] == [1, 2, 4]


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x, ["output"]),
        (lambda x, /: x, ["output"]),
        (lambda x, scale=2: (x, None, x), ["output_0", "output_2"]),
        (lambda **inputs: {"a": {"b": inputs["x"]}, "c": [inputs["x"]]}, ["a.b", "c.0"]),
        (lambda x: namedtuple("Result", "boxes scores")(x, x), ["boxes", "scores"]),
    ],
)
def test_output_names(function, names):
    assert list(open_runner(function).run(X)) == names


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "returned no outputs"),
        (lambda x: {"label": "cat"}, "returned a str as 'label'"),
        (lambda x: {"a.b": x, "a": {"b": x}}, "two values named 'a.b'"),
        (lambda x: 1 / 0, r"failed on x float32 \[1, 2\]: ZeroDivisionError"),
        (lambda x: sys.exit(0), "SystemExit"),
    ],
)
def test_a_callable_without_a_result_is_refused(function, message):
    with pytest.raises(RefusedError, match=message):
        open_runner(function).run(X)


def test_a_torch_module_gets_tensors_and_keeps_its_dtype():
    module = torch.nn.Linear(2, 1, bias=False, dtype=torch.bfloat16)
    torch.nn.init.constant_(module.weight, 1.5)
    assert "training mode" in open_runner(module).signature.warnings[0]
    runner = open_runner(module.eval())
    output = runner.run({"input": X["x"].astype(ml_dtypes.bfloat16)})["output"]
    assert (output.dtype.name, output.tolist(), runner.signature.warnings) == (
        "bfloat16",
        [[3]],
        (),
    )


def test_two_files_of_one_name_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for folder, factor in (("old", 2), ("new", 3)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "net.py").write_text(f"def run(x):\n    return x * {factor}\n")
    runners = [open_runner(f"python:{tmp_path}/{folder}/net.py:run") for folder in ("old", "new")]
    assert [runner.run(X)["output"].max() for runner in runners] == [2, 3]
