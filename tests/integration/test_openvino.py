import os
import subprocess
import sys
from contextlib import closing

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import twinrun
from tests.checks.engine.test_builds import HALF, SINGLE, headline, save_norm
from tests.runners.models import request, save_graph, save_onnx
from tests.runners.suite import StrictSuite
from twinrun.base.errors import TwinrunError
from twinrun.runners import RefusedError, open_runner
from twinrun.runners.openvino import import_openvino


@pytest.fixture
def path(tmp_path):
    return save_onnx(tmp_path / "model.onnx")


def save_ir(path, shapes=None):
    openvino = import_openvino()
    model = openvino.Core().read_model(path)
    if shapes:
        model.reshape(shapes)
    openvino.save_model(model, path.with_suffix(".xml"))
    return path.with_suffix(".xml")


class TestOpenVino(StrictSuite):
    @pytest.fixture(params=["onnx", "ir"])
    def runner(self, request, path):
        spec = f"openvino:{path}" if request.param == "onnx" else save_ir(path)
        with closing(open_runner(spec)) as runner:
            yield runner


def test_a_bounded_axis_is_the_batch_limit(path):
    runner = open_runner(save_ir(path, {"x": [(2, 4), 3], "ids": [(2, 4), 1]}))
    assert (runner.signature.min_batch, runner.signature.max_batch) == (2, 4)
    with pytest.raises(RefusedError, match=r"failed on x float32 \[5, 3\]"):
        runner.run(request(5))


def test_bfloat16_is_not_taken_for_float16(tmp_path):
    ports = [[(name, TensorProto.BFLOAT16, ["batch", 2])] for name in "xy"]
    path = save_graph(tmp_path / "m.onnx", [helper.make_node("Neg", ["x"], ["y"])], *ports)
    y = open_runner(f"openvino:{path}").run({"x": np.array([[1.5, 3]], ml_dtypes.bfloat16)})["y"]
    assert (y.dtype.name, y.tolist()) == ("bfloat16", [[-1.5, -3]])


def test_a_pass_does_not_speak_for_float16_that_ran_as_float32(tmp_path):
    np.save(tmp_path / "x.npy", np.float16([[1, 400, 2]]))
    half, mixed = (
        save_norm(tmp_path / "half.onnx", HALF),
        save_norm(tmp_path / "mixed.onnx", SINGLE),
    )
    reports = [
        twinrun.engine(spec, inputs=tmp_path / "x.npy")
        for spec in (f"openvino:{half}", save_ir(half), save_ir(mixed))
    ]
    # Some CPUs have float16 or bfloat16 arithmetic, and OpenVINO then chooses that.
    widens = reports[0].engine.candidate.precision == "float32"
    assert [report.engine.candidate.widened for report in reports] == [widens, widens, False]
    assert ("node 'square' overflows" in headline(reports[0])) == widens


def test_a_port_with_several_names_keeps_the_files_own(tmp_path):
    nodes = [
        helper.make_node("Identity", ["x"], ["a"]),
        helper.make_node("Neg", ["a"], ["b"]),
        helper.make_node("Identity", ["b"], ["y"]),
    ]
    ports = [[(name, TensorProto.FLOAT, [1])] for name in "xy"]
    path = save_graph(tmp_path / "m.onnx", nodes, *ports)
    for spec in (f"openvino:{path}", save_ir(path)):
        assert list(open_runner(spec).run({"x": np.ones(1, np.float32)})) == ["y"]


@pytest.mark.parametrize(
    ("device", "message"), [("npu.7", "finds only cpu"), ("auto", "Name one device")]
)
def test_the_device_is_never_swapped(path, device, message):
    with pytest.raises(TwinrunError, match=message):
        open_runner(f"openvino:{path}@{device}")


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "m.xml").write_text("<net")
    with pytest.raises(TwinrunError, match=r"cannot load \S*m\.xml: Unable to read"):
        open_runner(tmp_path / "m.xml")


def test_the_telemetry_package_is_never_loaded(path):
    script = (
        "import sys, twinrun.runners as runners; runners.open_runner(sys.argv[1]);"
        "print([name for name in sys.modules if name.startswith('openvino_telemetry')])"
    )
    # The variable keeps this test silent even if it fails.
    variables = {**os.environ, "OPENVINO_TELEMETRY_OPTOUT": "1"}
    command = [sys.executable, "-c", script, f"openvino:{path}"]
    assert subprocess.check_output(command, env=variables, text=True).strip() == "[]"
