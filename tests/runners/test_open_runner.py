import math
import sys

import pytest

from twinrun.base.errors import TwinrunError
from twinrun.runners import open_runner
from twinrun.runners.server_address import parse_address


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "cannot tell which runtime"),
        ("model.bin", r"cannot tell which runtime runs 'model.bin'\. An engine is a file"),
        ("absent.onnx", "absent.onnx is not a file"),
        ("openvino:absent.onnx@gpu", "absent.onnx is not a file"),
        ("python:module", "Write it as module:function"),
        ("python:no_such_module:f", "No module named 'no_such_module'"),
        ("python:math:nothing", "has no attribute 'nothing'"),
        ("python:math:pi", "is a float"),
    ],
)
def test_a_bad_name_is_explained(spec, message):
    with pytest.raises(TwinrunError, match=message):
        open_runner(spec)


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_damaged_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TwinrunError, match=f"cannot load .*{name}"):
        open_runner(tmp_path / name)


@pytest.mark.parametrize(
    ("spec", "module", "advice"),
    [
        ("m.onnx", "onnxruntime", r"pip install '\.\[onnx\]'"),
        ("m.xml", "openvino", r"pip install '\.\[openvino\]'"),
        ("m.plan", "polygraphy.backend.trt", r"pip install '\.\[tensorrt\]'"),
        ("m.engine", "tensorrt", "needs TensorRT's Python package"),
        ("http://127.0.0.1:1/v2/models/m", "tritonclient.http", r"pip install '\.\[triton\]'"),
        ("grpc://127.0.0.1:1/m", "tritonclient.grpc", r"pip install '\.\[triton\]'"),
    ],
)
def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch, spec, module, advice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    if "://" not in spec:
        (tmp_path / spec).touch()
    with pytest.raises(TwinrunError, match=advice):
        open_runner(spec)


@pytest.mark.parametrize("timeout", [0, -1, math.nan, math.inf])
def test_the_timeout_is_a_positive_number(timeout):
    with pytest.raises(TwinrunError, match="the timeout is"):
        open_runner(abs, timeout=timeout)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://host:8000/v2/models/m", (False, False, "host:8000", "m", "")),
        ("http://host/v2/models/m/versions/3/infer", (False, False, "host", "m", "3")),
        ("https://host/team/v2/models/a%20b/", (False, True, "host/team", "a b", "")),
        ("grpc://[::1]:8001/m", (True, False, "[::1]:8001", "m", "")),
        ("grpcs://host:1/v2/models/m/versions/2", (True, True, "host:1", "m", "2")),
    ],
)
def test_addresses(url, expected):
    found = parse_address(url)
    assert (found.is_grpc, found.secure, found.server, found.model, found.version) == expected


@pytest.mark.parametrize(
    "url",
    ["http://host/m", "http:///v2/models/m", "grpc://host:port/m", "grpc://host:1", "ftp://host/m"],
)
def test_a_bad_address_shows_the_forms(url):
    with pytest.raises(TwinrunError, match="Write http://HOST:PORT/v2/models/NAME"):
        parse_address(url)


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(TwinrunError, match="user name or password") as caught:
        parse_address("http://me:secret@host/v2/models/m")
    assert "secret" not in str(caught.value)
