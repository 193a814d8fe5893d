import sys
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest
import torch

from tests.runners.models import model
from tests.runners.suite import RunnerSuite
from twinrun.base.errors import TwinrunError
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
        (lambda x: {"a.b": x, "a": {"b": x}}, ["['a.b']", "['a']['b']"]),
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


@pytest.fixture
def checkouts(tmp_path, monkeypatch):
    """Writes old/entry.py and new/entry.py, each beside its own package `layers`."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(source):
        for folder, factor in (("old", 2), ("new", 3)):
            (tmp_path / folder / "layers").mkdir(parents=True)
            (tmp_path / folder / "layers/scale.py").write_text(f"FACTOR = {factor}")
            (tmp_path / folder / "entry.py").write_text(source.format(factor=factor))

    yield write
    for name in ("entry", "layers", "layers.scale"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "source",
    [
        "from layers.scale import FACTOR\ndef run(x):\n    return x * FACTOR",
        "def run(x):\n    from layers.scale import FACTOR\n    return x * FACTOR",
    ],
    ids=["on loading", "when called"],
)
def test_two_checkouts_never_share_a_module(tmp_path, checkouts, source):
    checkouts(source)
    runners = [open_runner(f"python:{tmp_path}/{folder}/entry.py:run") for folder in ("old", "new")]
    with pytest.raises(TwinrunError, match=r"one module 'layers\.scale'"):
        [runner.run(X) for runner in runners]


@pytest.mark.parametrize("order", [1, -1])
def test_a_module_comes_from_the_working_folder(tmp_path, monkeypatch, checkouts, order):
    checkouts("def run(x):\n    return x * {factor}")
    monkeypatch.chdir(tmp_path / "old")
    sys.path.insert(0, str(tmp_path / "old"))
    names = ["python:../new/entry.py:run", "python:entry:run"]
    runners = [open_runner(name) for name in names[::order]]
    assert [runner.run(X)["output"].max() for runner in runners] == [3, 2][::order]
