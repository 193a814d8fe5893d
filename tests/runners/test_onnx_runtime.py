import shutil
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.runners.models import request, save_onnx
from tests.runners.suite import StrictSuite, assert_answers
from twinrun.base.errors import TwinrunError
from twinrun.runners import RefusedError, open_runner


@pytest.fixture
def path(tmp_path):
    return save_onnx(tmp_path / "model.onnx")


class TestOnnxRuntime(StrictSuite):
    @pytest.fixture
    def runner(self, path):
        with closing(open_runner(path)) as runner:
            yield runner


def test_a_fixed_batch_is_the_limit(tmp_path):
    runner = open_runner(save_onnx(tmp_path / "model.onnx", batch=2))
    assert (runner.signature.min_batch, runner.signature.max_batch) == (2, 2)
    with pytest.raises(RefusedError, match=r"\[2, 3\], not \[3, 3\]\. Its batch size is fixed"):
        runner.run(request(3))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_precision_is_that_of_the_weights(tmp_path, dtype):
    path = save_onnx(tmp_path / "model.onnx", dtype=np.dtype(dtype))
    assert open_runner(path).signature.precision == dtype


def test_a_device_that_this_build_lacks_is_an_error(path):
    with pytest.raises(TwinrunError, match=r"cannot run on migraphx:1: .* offers only .*cpu"):
        open_runner(f"{path}@migraphx:1")


def test_a_misspelt_device_gets_a_suggestion(path):
    with pytest.raises(TwinrunError, match="Did you mean 'cuda'"):
        open_runner(f"{path}@cude")


def test_a_bad_device_number_is_not_taken_for_the_first_device(path):
    with pytest.raises(TwinrunError, match="'l' is no device number"):
        open_runner(f"{path}@cpu:l")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fall_back_to_the_cpu_is_an_error(path, monkeypatch):
    # As in a GPU build without its driver: the provider is listed, and the session drops it.
    open_runner(path)
    runtime = sys.modules["onnxruntime"]
    monkeypatch.setattr(runtime, "get_available_providers", runtime.get_all_providers)
    with pytest.raises(TwinrunError, match="was to run on cuda, but ONNX Runtime fell back"):
        open_runner(f"{path}@cuda")


@pytest.mark.parametrize("name", ["model@2.onnx", "v1.2@a.onnx", "a.b@c/model.onnx", "M.ONNX"])
@pytest.mark.parametrize("device", ["", "@cpu", "@CPU"])
def test_a_file_name_may_hold_an_at_sign(path, name, device):
    target = path.parent / name
    target.parent.mkdir(exist_ok=True)
    shutil.copy(path, target)
    assert_answers(open_runner(f"{target}{device}").run(request(1)), request(1))
