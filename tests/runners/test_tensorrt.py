"""The adapter, driven through Polygraphy's ONNX Runtime runner. TensorRT itself needs a GPU."""

from contextlib import closing

import onnx
import pytest
from polygraphy.backend.onnx.util import get_output_metadata
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx

from tests.runners.models import request, save_onnx
from tests.runners.suite import StrictSuite, assert_answers
from twinrun.runners import Profile, RefusedError
from twinrun.runners.guard import Guarded
from twinrun.runners.tensorrt import PolygraphyRunner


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
