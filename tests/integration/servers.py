"""Real inference servers, on loopback only.

To serve a Triton repository on ports 8000 and 8001: python -m tests.integration.servers FOLDER
"""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.integration.environments import (
    LLAMA_CPP,
    MLSERVER,
    TRITON,
    conda_environment,
    environment,
)

LOOPBACK = "127.0.0.1"
START_LIMIT = 180


@dataclass(frozen=True)
class Server:
    http_port: int
    grpc_port: int
    process: subprocess.Popen

    def address(self, protocol, model):
        if protocol == "grpc":
            return f"grpc://{LOOPBACK}:{self.grpc_port}/{model}"
        return f"http://{LOOPBACK}:{self.http_port}/v2/models/{model}"

    def stop(self):
        # An interrupt first, so that Triton removes its shared memory.
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def triton(repository, ports=None):
    """Serve a model repository of Python-backend models."""
    venv = environment(TRITON)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    home = venv / f"lib/python{version}/site-packages/pytriton/tritonserver"
    stub = home / f"python_backend_stubs/{version}/triton_python_backend_stub"
    with suppress(FileExistsError):  # A link appears whole, even to another worker.
        os.link(stub, home / "backends/python" / stub.name)
    ports = http_port, grpc_port = ports or _free_ports()
    command = [
        home / "bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        f"--cache-directory={home / 'caches'}",
        "--cache-config=local,size=1048576",
        "--backend-config=python,shm-default-byte-size=1048576",
        "--exit-timeout-secs=0",
        *(f"--http-address={LOOPBACK}", f"--http-port={http_port}"),
        *(f"--grpc-address={LOOPBACK}", f"--grpc-port={grpc_port}"),
        *("--allow-metrics=false", "--allow-sagemaker=false", "--allow-vertex-ai=false"),
    ]
    variables = {
        "PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    return _serving(command, variables, repository, ports, ["v2/health/ready"])


def mlserver(folder):
    """Serve the models whose folders, each with a model-settings.json, lie in `folder`."""
    venv = environment(MLSERVER)
    ports = http_port, grpc_port = _free_ports()
    settings = {
        "host": LOOPBACK,
        "http_port": http_port,
        "grpc_port": grpc_port,
        "metrics_endpoint": None,
        "parallel_workers": 0,
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    models = [
        f"v2/models/{path.parent.name}/ready" for path in folder.glob("*/model-settings.json")
    ]
    return _serving([venv / "bin/mlserver", "start", folder], {}, folder, ports, models)


def llama_server(arguments, folder):
    """Start llama.cpp's server with these arguments, but on a free port."""
    port, _ = _free_ports()
    program = conda_environment(LLAMA_CPP) / "bin/llama-server"
    # One thread: its threads spin while they wait, and other tests share the cores.
    command = [program, *arguments, "--host", LOOPBACK, "--port", str(port), "--threads", "1"]
    return _serving(command, {}, folder, (port, port), ["health"])


@contextmanager
def _serving(command, variables, folder, ports, parts):
    log = folder.with_suffix(".log")
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **variables},
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    server = Server(*ports, process)
    try:
        deadline = time.monotonic() + START_LIMIT
        while not all(_is_ready(server, part) for part in parts):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield server
    finally:
        if process.returncode is None:
            server.stop()


def _is_ready(server, part):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        socket.create_connection((LOOPBACK, server.grpc_port), 5).close()
        direct.open(f"http://{LOOPBACK}:{server.http_port}/{part}", timeout=5).close()
    except OSError:
        return False
    return True


def _free_ports():
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(2)]
        return [each.getsockname()[1] for each in sockets]


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), triton(Path(sys.argv[1]).resolve(), (8000, 8001)) as server:
        print(f"Ready at {server.address('http', 'NAME')} and {server.address('grpc', 'NAME')}")
        server.process.wait()
