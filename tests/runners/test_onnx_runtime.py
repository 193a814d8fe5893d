import shutil
import sys
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.runners.models import request, save_graph, save_onnx
from tests.runners.suite import StrictSuite, assert_answers
from twinrun.base.errors import TwinrunError
from twinrun.runners import RefusedError, open_runner
from twinrun.runners.onnx_runtime import import_runtime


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


@pytest.mark.parametrize("narrow", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
@pytest.mark.parametrize("way", [1, -1], ids=["in", "out"])
def test_types_that_numpy_lacks_keep_their_values(tmp_path, narrow, way):
    source, target = [np.dtype(getattr(ml_dtypes, narrow)), np.dtype("float32")][::way]
    kinds = [helper.np_dtype_to_tensor_dtype(dtype) for dtype in (source, target)]
    node = helper.make_node("Cast", ["x"], ["y"], to=kinds[1])
    ports = ([(name, kind, [1, 3])] for name, kind in zip("xy", kinds, strict=True))
    runner = open_runner(save_graph(tmp_path / "cast.onnx", [node], *ports, opset=21))
    y = runner.run({"x": np.array([[3, -2, 1]], source)})["y"]
    assert (y.dtype, y.astype(float).tolist()) == (target, [[3, -2, 1]])
    assert runner.signature.outputs[0].dtype == target.name


def test_cuda_gets_its_libraries_and_options_and_reports_its_defaults(path, monkeypatch):
    """A stand-in for the GPU build, with the defaults of cuda_execution_provider_info.h."""
    runtime, calls = import_runtime(), []

    class Session(runtime.InferenceSession):
        def __init__(self, model, options, providers, **others):
            super().__init__(model, options)
            calls.append(providers)

        def get_providers(self):
            return ["CUDAExecutionProvider", "CPUExecutionProvider"]

        def get_provider_options(self):
            defaults = {"use_tf32": "1", "cudnn_conv_algo_search": "EXHAUSTIVE"}
            return {"CUDAExecutionProvider": defaults | calls[-1][0][1]}

    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(TwinrunError, match=r"pip install '\.\[onnx-gpu\]'"):
        open_runner(f"{path}@cuda")
    monkeypatch.setattr(runtime, "get_available_providers", runtime.get_all_providers)
    monkeypatch.setattr(runtime, "preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr(runtime, "InferenceSession", Session)
    signature = open_runner(f"{path}@cuda:1", provider_options={"use_tf32": "0"}).signature
    assert calls == ["preload", [("CUDAExecutionProvider", {"device_id": "1", "use_tf32": "0"})]]
    assert signature.options["use_tf32"] == "0"
    (warning,) = signature.warnings
    assert "--provider-option cudnn_conv_algo_search=DEFAULT" in warning
