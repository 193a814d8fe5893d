"""An engine built from an ONNX model, checked against that model."""

from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import twinrun
from twinrun.render.text import render_text

MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
scaled (float[batch, 8] x) => (float[batch, 8] y) <float scale = {%g}> {
    hidden = Mul(x, scale)
    y = Softmax(hidden)
}
"""


def build(model, device):
    """On a CPU the model stands in for its engine."""
    if device == "cpu":
        return model
    if not find_spec("tensorrt"):
        pytest.skip("TensorRT is not installed")
    from polygraphy.backend import trt

    config = trt.CreateConfig(profiles=[trt.Profile().add("x", (1, 8), (2, 8), (4, 8))])
    engine = trt.engine_from_network(trt.network_from_onnx_path(str(model)), config)
    trt.save_engine(engine, str(model.with_suffix(".plan")))
    return model.with_suffix(".plan")


@pytest.mark.parametrize(("scale", "verdict"), [(2, "pass"), (2.1, "fail")])
def test_an_engine_is_held_to_its_model(device, tmp_path, scale, verdict):
    baseline, model, inputs = tmp_path / "old.onnx", tmp_path / "new.onnx", tmp_path / "inputs"
    onnx.save(onnx.parser.parse_model(MODEL % 2), baseline)
    onnx.save(onnx.parser.parse_model(MODEL % scale), model)
    inputs.mkdir()
    for number, sample in enumerate(np.random.default_rng(0).normal(size=(4, 1, 8))):
        np.save(inputs / f"sample_{number}.npy", sample.astype("float32"))
    report = twinrun.engine(
        build(model, device), baseline=baseline, inputs=inputs, batches=[1, 4], max_abs=1e-5
    )
    checks = report.engine.checks
    assert (checks.baseline.verdict, checks.batch.verdict) == (verdict, "pass"), render_text(report)
