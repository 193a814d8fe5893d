"""The adapter, driven through Polygraphy's ONNX Runtime runner. TensorRT itself needs a GPU."""

from contextlib import closing

import ml_dtypes
import numpy as np
import onnx
import pytest
from polygraphy.backend.base import BaseRunner
from polygraphy.backend.onnx.util import get_output_metadata
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.common import TensorMetadata
from polygraphy.datatype import DataType

from tests.runners.models import request, save_onnx
from tests.runners.suite import StrictSuite, assert_answers
from twinrun.base.errors import TwinrunError
from twinrun.runners import Profile, RefusedError
from twinrun.runners.guard import Guarded
from twinrun.runners.tensorrt import PolygraphyRunner, without_metadata


def open_adapter(folder, profiles):
    path = str(save_onnx(folder / "model.onnx"))
    adapter = PolygraphyRunner(
        OnnxrtRunner(SessionFromOnnx(path, providers=["cpu"])),
        "Polygraphy",
        lambda: get_output_metadata(onnx.load(path).graph),
        profiles.get,
    )
    return closing(Guarded(path, adapter))


class TestAdapter(StrictSuite):
    @pytest.fixture
    def runner(self, tmp_path):
        with open_adapter(tmp_path, {}) as runner:
            yield runner


def test_the_narrowest_profile_limits_the_batch(tmp_path):
    profiles = {"x": Profile((1, 3), (2, 3), (4, 3)), "ids": Profile((2, 1), (2, 1), (8, 1))}
    with open_adapter(tmp_path, profiles) as runner:
        assert (runner.signature.min_batch, runner.signature.max_batch) == (2, 4)
        assert_answers(runner.run(request(4)), request(4))
        with pytest.raises(RefusedError, match=r"profile takes 'x' from \[1, 3\] to \[4, 3\]"):
            runner.run(request(5))


def test_polygraphy_leaves_standard_output_to_the_report(tmp_path, capsys):
    with open_adapter(tmp_path, {}) as runner:
        runner.run(request(1))
    assert capsys.readouterr().out == ""


class Doubling(BaseRunner):
    """Polygraphy's own checks of a request, around no runtime."""

    def __init__(self, dtype):
        super().__init__(prefix="doubling")
        self.ports = TensorMetadata().add("x", dtype, (1, 2))

    def get_input_metadata_impl(self):
        return self.ports

    def infer_impl(self, feed_dict):
        self.inference_time = 0
        return {"x": 2 * feed_dict["x"]}


def test_bfloat16_travels_in_torch_tensors_and_fp8_is_refused_by_name():
    runner = PolygraphyRunner(Doubling(DataType.BFLOAT16), "", dict, {}.get)
    x = runner.run({"x": np.array([[1.5, -2]], ml_dtypes.bfloat16)})["x"]
    assert (x.dtype.name, x.tolist()) == ("bfloat16", [[3, -4]])
    with pytest.raises(TwinrunError, match="'x' as float8_e4m3fn"):
        PolygraphyRunner(Doubling(DataType.FLOAT8E4M3FN), "", dict, {}.get)


def test_the_metadata_of_ultralytics_is_skipped():
    engine, metadata = b"ftrt\0\0\0\0{}", b'{"task": "detect"}'
    assert without_metadata(len(metadata).to_bytes(4, "little") + metadata + engine) == engine
    assert without_metadata(engine) == engine
