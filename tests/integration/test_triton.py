from contextlib import closing

import numpy as np
import pytest

import twinrun
from tests.checks.engine.engines import verdicts
from tests.integration.servers import triton
from tests.runners.models import WEIGHTS, request
from tests.runners.suite import StrictSuite, assert_answers
from twinrun.base.errors import TwinrunError
from twinrun.runners import RefusedError, UnreachableError, open_runner

MODEL = """
import time
import numpy as np
import triton_python_backend_utils as triton

def answer(x, ids=None):
    {body}

class TritonPythonModel:
    def execute(self, requests):
        results = [answer(**{{t.name(): t.as_numpy() for t in r.inputs()}}) for r in requests]
        tensors = [[triton.Tensor(*item) for item in result.items()] for result in results]
        return [triton.InferenceResponse(each) for each in tensors]
"""
PYTHON = 'backend: "python" instance_group [{ kind: KIND_CPU }] '


def tensors(dtype):
    return f"""max_batch_size: 4
        input [{{ name: "x", data_type: TYPE_{dtype}, dims: [3] }}]
        output [{{ name: "y", data_type: TYPE_{dtype}, dims: [3] }}] """


MODELS = {
    "plain": (
        PYTHON
        + """max_batch_size: 4
        input [{ name: "x", data_type: TYPE_FP32, dims: [3] },
               { name: "ids", data_type: TYPE_INT64, dims: [1] }]
        output [{ name: "y", data_type: TYPE_FP32, dims: [2] },
                { name: "next", data_type: TYPE_INT64, dims: [1] }]""",
        f"return {{'y': x @ np.array({WEIGHTS.tolist()}, 'f4'), 'next': ids + 1}}",
    ),
    "half": (PYTHON + tensors("FP16") + "version_policy { all {} }", "return {'y': x}"),
    # Declares FP32, returns FP16, and takes as many seconds as its first element says.
    "odd": (
        PYTHON
        + tensors("FP32")
        + 'input [{ name: "ids", data_type: TYPE_INT64, dims: [1], optional: true }]',
        "time.sleep(float(x[0, 0])); return {'y': x.astype('f2')}",
    ),
    "cached": (
        PYTHON + tensors("FP32") + "response_cache { enable: true } dynamic_batching {}",
        "return {'y': np.random.rand(*x.shape).astype('f4')}",
    ),
    "pipeline": (
        'platform: "ensemble" '
        + tensors("FP32")
        + """ensemble_scheduling { step [{ model_name: "cached", model_version: -1,
            input_map { key: "x", value: "x" }, output_map { key: "y", value: "y" } }] }""",
        None,
    ),
}
ZEROS = {"x": np.zeros((1, 3), np.float32)}


def write_repository(folder, names):
    for name in names:
        config, body = MODELS[name]
        for version in ("1", "2") if name == "half" else ("1",):
            (folder / name / version).mkdir(parents=True)
            if body:
                (folder / name / version / "model.py").write_text(MODEL.format(body=body))
        (folder / name / "config.pbtxt").write_text(config)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with triton(write_repository(tmp_path_factory.mktemp("triton"), MODELS)) as server:
        yield server


@pytest.fixture(params=["http", "grpc"])
def connect(request, server):
    return lambda model, **options: closing(
        open_runner(server.address(request.param, model), **options)
    )


@pytest.fixture
def runner(connect):
    with connect("plain") as runner:
        yield runner


class TestTriton(StrictSuite):
    def test_the_batch_limit_is_read_and_enforced(self, runner):
        assert (runner.signature.max_batch, runner.signature.warnings) == (4, ())
        with pytest.raises(RefusedError, match=r"\[5, 3\].*batch-size must be <= 4"):
            runner.run(request(5))
        assert_answers(runner.run(request(4)), request(4))


def test_fp16_travels_as_bytes(connect):
    x = np.array([[np.nan, -np.inf, 0.1]], np.float16)
    with connect("half/versions/1") as runner:
        assert runner.run({"x": x})["y"].tobytes() == x.tobytes()
        assert runner.signature.warnings == ()


def test_an_unpinned_version_is_a_warning(connect):
    with connect("half") as runner:
        assert "served in versions 1, 2" in runner.signature.warnings[0]


def test_a_response_keeps_its_actual_dtype_and_optional_inputs_may_be_left_out(connect):
    with connect("odd") as runner:
        assert runner.signature.outputs[0].dtype == "float32"
        assert runner.run(ZEROS)["y"].dtype == np.float16


@pytest.mark.parametrize("model", ["cached", "pipeline"])
def test_a_cache_makes_a_random_model_look_repeatable_and_is_a_warning(connect, model):
    with connect(model) as runner:
        np.testing.assert_array_equal(runner.run(ZEROS)["y"], runner.run(ZEROS)["y"])
        cache, batching = runner.signature.warnings
    assert "'cached' has the response cache on" in cache
    assert "'cached' has dynamic batching on" in batching


@pytest.mark.parametrize("model", ["absent", "plain/versions/9"])
def test_an_unknown_model_is_named(connect, model):
    with pytest.raises(TwinrunError, match=f"{model} is not served: .*unknown model"):
        connect(model)


def test_the_other_protocols_port_is_explained(server):
    with pytest.raises(UnreachableError, match="that this is its gRPC port"):
        open_runner(f"grpc://127.0.0.1:{server.http_port}/plain")
    with pytest.raises(UnreachableError, match="that this is its HTTP port"):
        open_runner(f"http://127.0.0.1:{server.grpc_port}/v2/models/plain")


@pytest.fixture
def check(tmp_path):
    for index, seconds in enumerate([0, 0, 0, 3]):
        np.save(tmp_path / f"{index}.npy", np.float32([[seconds, index, 1]]))
    return lambda server, model, frames=(0, 1, 2), **options: twinrun.engine(
        server.address("http", model), inputs=tmp_path, frames=frames, **options
    )


def test_a_response_in_another_dtype_and_a_batch_above_the_limit_fail(check, server):
    assert check(server, "odd", batches=[4, 5]).engine.checks.signature.faults == [
        "batch 5 is above the engine's limit of 4",
        "output 'y' is declared float32, but the response was float16",
    ]


def test_the_servers_limit_is_held_to_the_expected_profile(check, server):
    report = check(server, "cached", expect_profile={"x": [[1, 3], [8, 3], [8, 3]]})
    assert "takes batches up to 4" in report.engine.checks.signature.faults[0]


def test_settings_that_could_fake_the_result_are_warnings(check, server):
    cache, batching = check(server, "cached").warnings
    assert cache.startswith("candidate: ")
    assert "response cache" in cache
    assert "dynamic batching" in batching


def test_a_server_that_is_slow_and_then_gone(check, tmp_path_factory):
    with triton(write_repository(tmp_path_factory.mktemp("slow"), ["odd"])) as server:
        runners = [open_runner(server.address(p, "odd"), timeout=2) for p in ("http", "grpc")]
        report = check(server, "odd", frames=None, timeout=2)
        with pytest.raises(UnreachableError, match="within 2 s"):
            runners[1].run({"x": ZEROS["x"] + 2})
    assert verdicts(report) == ("fail", "error", None, "error")
    assert (len(report.engine.frames), len(report.errors)) == (3, 1)
    assert "within 2 s" in report.errors[0]
    for runner in runners:
        with closing(runner), pytest.raises(UnreachableError, match="cannot reach"):
            runner.run(ZEROS)
