"""Answers that the protocol allows or proxies give, but neither Triton nor MLServer does."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.render.text import render_text
from twinrun.runners import RefusedError, UnreachableError, open_runner

X = {"x": np.ones((1, 2), np.float32)}


@contextmanager
def http_server(infer, metadata=b"{}"):
    """`infer(headers)` gives a status and the pieces of a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, [metadata])

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(*infer(self.headers))

        def answer(self, status, pieces):
            self.send_response(status)
            self.end_headers()
            with suppress(ConnectionError):
                for piece in pieces:
                    self.wfile.write(piece)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v2/models/m"
        finally:
            server.shutdown()


def response(datatype="FP32", data=(1, 2)):
    output = {"name": "y", "datatype": datatype, "shape": [1, 2], "data": data}
    return 200, [json.dumps({"outputs": [output]}).encode()]


def test_binary_is_found_without_an_announcement_and_then_kept():
    was_binary = []

    def infer(headers):
        was_binary.append("Inference-Header-Content-Length" in headers)
        return response() if was_binary[-1] else (400, [b'{"error": "binary only"}'])

    with http_server(infer) as url:
        runner = open_runner(url)
        assert [runner.run(X)["y"].tolist() for _ in range(2)] == [[[1, 2]]] * 2
    assert was_binary == [False, True, True]


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ((200, [b"<html>"]), RefusedError, "not valid JSON"),
        ((200, [b'{"outputs": []}']), RefusedError, "returned no outputs"),
        (response(data=[]), RefusedError, "'y' does not fill the shape"),
        (response("BYTES", ["a", "b"]), RefusedError, "'y' is BYTES"),
        ((413, [b"Too large"]), RefusedError, r"Too large \(HTTP 413\)"),
        ((502, [b"Bad\ngateway"]), UnreachableError, r"Bad gateway \(HTTP 502\)"),
    ],
)
def test_a_bad_answer_is_explained(answer, error, message):
    with http_server(lambda _: answer) as url, pytest.raises(error, match=message):
        open_runner(url).run(X)


def test_a_busy_server_is_asked_again_and_never_said_to_refuse():
    busy = 429, [b'{"error": "too many requests"}']
    answers = iter([busy, busy, response()])
    with http_server(lambda _: next(answers)) as url:
        assert open_runner(url).run(X)["y"].tolist() == [[1, 2]]
    with http_server(lambda _: busy) as url, pytest.raises(UnreachableError, match="stayed busy"):
        open_runner(url, timeout=1).run(X)


def test_a_key_is_sent_and_never_repeated(monkeypatch):
    def infer(headers):
        sent = headers["Authorization"]
        denial = json.dumps({"error": f"not {sent}"}).encode()
        return response() if sent == "Bearer right" else (401, [denial])

    monkeypatch.setenv("GOOD", "right")
    monkeypatch.setenv("BAD", "wrong")
    with http_server(infer) as url:
        assert "y" in open_runner(url, api_key_env={"127.0.0.1": "GOOD"}).run(X)
        with pytest.raises(UnreachableError, match=r"not Bearer \[key\] \(HTTP 401\)"):
            open_runner(url, api_key_env={"127.0.0.1": "BAD"}).run(X)
        with pytest.raises(UnreachableError, match="with --api-key-env"):
            open_runner(url).run(X)


def test_a_client_that_misreads_bfloat16_is_turned_away(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.69.0")
    with http_server(None) as url, pytest.raises(TwinrunError, match="misreads bfloat16"):
        open_runner(url)


def test_a_trickle_of_bytes_times_out():
    def trickle():
        for _ in range(100):
            time.sleep(0.1)
            yield b" "

    with (
        http_server(lambda _: (200, trickle())) as url,
        pytest.raises(UnreachableError, match="no answer within 1 s"),
    ):
        open_runner(url, timeout=1).run(X)


def test_another_kind_of_server_is_recognised():
    with (
        http_server(None, metadata=b"<html>") as url,
        pytest.raises(TwinrunError, match="does not answer as a KServe v2 server"),
    ):
        open_runner(url)


class TypedLists(service_pb2_grpc.GRPCInferenceServiceServicer):
    def ServerMetadata(self, request, context):
        return service_pb2.ServerMetadataResponse()

    def ModelMetadata(self, request, context):
        return service_pb2.ModelMetadataResponse()

    def ModelInfer(self, request, context):
        if ("authorization", "Bearer right") not in context.invocation_metadata():
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "who are you")
        contents = {"int_contents": [3, -4]}
        return service_pb2.ModelInferResponse(
            outputs=[{"name": "y", "datatype": "INT8", "shape": [1, 2], "contents": contents}]
        )


def test_grpc_outputs_in_typed_lists_behind_a_key(monkeypatch):
    monkeypatch.setenv("GOOD", "right")
    server = grpc.server(ThreadPoolExecutor(1))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(TypedLists(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        address = f"grpc://127.0.0.1:{port}/m"
        with (
            closing(open_runner(address)) as runner,
            pytest.raises(UnreachableError, match="denies"),
        ):
            runner.run(X)
        with closing(open_runner(address, api_key_env={"127.0.0.1": "GOOD"})) as runner:
            y = runner.run(X)["y"]
    finally:
        server.stop(0)
    assert (y.dtype, y.tolist()) == (np.int8, [[3, -4]])


def test_a_server_that_is_down_gives_a_report(tmp_path):
    np.savez(tmp_path / "sample.npz", **X)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved.getsockname()[1]}/v2/models/m"
        report = twinrun.engine(address, inputs=tmp_path)
    assert report.verdict == report.engine.checks.signature.verdict == "error"
    assert "cannot reach" in render_text(report)
