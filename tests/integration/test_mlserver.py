import json
from contextlib import closing

import numpy as np
import pytest

from tests.integration.servers import mlserver
from tests.runners.models import WEIGHTS, request
from tests.runners.suite import DeclaringSuite
from twinrun.base.errors import TwinrunError
from twinrun.runners import RefusedError, open_runner

MODELS_FILE = f"""
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Echo(MLModel):
    def answer(self, x):
        return {{"y": x}}

    async def predict(self, request):
        result = self.answer(**{{t.name: NumpyCodec.decode_input(t) for t in request.inputs}})
        outputs = [NumpyCodec.encode_output(*item) for item in result.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)

class Plain(Echo):
    def answer(self, x, ids):
        return {{"y": x @ np.array({WEIGHTS.tolist()}, "f4"), "next": ids + 1}}
"""


def tensor(name, datatype, width):
    return {"name": name, "datatype": datatype, "shape": [-1, width]}


SETTINGS = {
    "plain": {
        "implementation": "served.Plain",
        "inputs": [tensor("x", "FP32", 3), tensor("ids", "INT64", 1)],
        "outputs": [tensor("y", "FP32", 2), tensor("next", "INT64", 1)],
    },
    "echo": {"implementation": "served.Echo"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlserver")
    for name, settings in SETTINGS.items():
        (folder / name).mkdir()
        (folder / name / "served.py").write_text(MODELS_FILE)
        (folder / name / "model-settings.json").write_text(json.dumps({"name": name, **settings}))
    with mlserver(folder) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def connect(request, server):
    return lambda model: closing(open_runner(server.address(request.param, model)))


class TestMlServer(DeclaringSuite):
    @pytest.fixture
    def runner(self, connect):
        with connect("plain") as runner:
            yield runner

    def test_hidden_settings_are_a_warning(self, runner):
        assert runner.signature.max_batch is None
        assert "does not show the configuration of 'plain'" in runner.signature.warnings[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "uint8", "bool"])
def test_every_bit_survives_the_round_trip(connect, dtype):
    random = np.random.default_rng(0)
    bits = random.integers(0, 2 if dtype == "bool" else 256, (2, 400), np.uint8)
    x = np.nan_to_num(bits.view(dtype))
    with connect("echo") as runner:
        assert runner.signature.inputs == ()
        y = runner.run({"x": x})["y"]
    assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_an_output_that_json_lacks_never_comes_back_finite(server):
    runner = open_runner(server.address("http", "plain"))
    y = runner.run({**request(1), "x": np.array([[0, 0, 3e38]], np.float32)})["y"]
    assert np.isfinite(y).tolist() == [[False, False]]


def test_an_input_that_json_lacks_is_refused(server):
    with pytest.raises(RefusedError, match="JSON, which has no NaN"):
        open_runner(server.address("http", "echo")).run({"x": np.array([[np.nan]])})


def test_a_failing_model_is_a_refusal_and_the_next_request_works(connect):
    with connect("echo") as runner:
        with pytest.raises(RefusedError, match=r"failed on z float64.*unexpected keyword"):
            runner.run({"z": np.zeros((1, 2))})
        assert runner.run({"x": np.ones((1, 2))})["y"].tolist() == [[1, 1]]


def test_an_unknown_model_is_named(connect):
    with pytest.raises(TwinrunError, match=r"absent is not served: .*not found"):
        connect("absent")
