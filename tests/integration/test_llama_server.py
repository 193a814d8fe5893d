"""The commands of examples/llama-server/README.md, run as written on the real server."""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import twinrun
from tests.integration.servers import llama_server
from twinrun.report.document import strict_json

EXAMPLE = Path(__file__).parents[2] / "examples/llama-server"
LINES = (EXAMPLE / "README.md").read_text().replace("\\\n", "").splitlines()
CONVERT, *SERVERS, HONEST, COMPARE, ROPE_THETA, NO_PERMUTE = (
    shlex.split(line.partition(">")[0])[2:] for line in LINES if line.startswith("$ ")
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "llama-server"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"))
    subprocess.run([sys.executable, *CONVERT], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder)  # pytest would keep 800 MB from each of its last runs.


@pytest.fixture(scope="module")
def addresses(folder):
    """For each address in the README, the one that was free."""
    with ExitStack() as servers:
        found = {}
        for arguments in SERVERS:
            port = arguments[arguments.index("--port") + 1]
            server = servers.enter_context(llama_server(arguments, folder))
            found[f"http://127.0.0.1:{port}/v1"] = f"http://127.0.0.1:{server.http_port}/v1"
        yield found


@pytest.fixture
def check(cli, folder, addresses, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # torch's threads would spin beside the server.

    def run(arguments):
        words = (addresses.get(word, word) for word in arguments)
        result = cli(*words, "--json", "report.json", cwd=folder)
        print(result.stdout, result.stderr)
        return result.returncode, json.loads((folder / "report.json").read_text())

    return run


def verdicts(report):
    return [each["verdict"] for each in report["engine"]["checks"].values()]


def test_the_honest_file_holds_under_load_and_answers_as_torch_does(check):
    status, report = check(HONEST)
    assert (status, verdicts(report)) == (0, ["pass"] * 4)
    assert (report["engine"]["candidate"]["runtime"], report["warnings"]) == ("llama-server", [])
    status, report = check(COMPARE)
    assert (status, report["summary"]["compared"]) == (0, 4)


@pytest.mark.parametrize("arguments", [ROPE_THETA, NO_PERMUTE], ids=["rope-theta", "no-permute"])
def test_a_conversion_mistake_fails(check, arguments):
    status, report = check(arguments)
    assert (status, verdicts(report)) == (1, ["pass", "pass", "fail", None])


def test_a_server_with_a_key(folder, monkeypatch):
    key = "not-a-real-key"
    monkeypatch.setenv("SERVER_KEY", key)
    options = {"inputs": folder / "prompts.txt", "frames": [0], "batches": [1], "max_tokens": 1}
    with llama_server([*SERVERS[0], "--api-key", key], folder) as server:
        address = f"http://127.0.0.1:{server.http_port}/v1"
        refused = twinrun.engine(address, **options)
        report = twinrun.engine(address, api_key_env={"127.0.0.1": "SERVER_KEY"}, **options)
    assert (refused.verdict, "--api-key-env 127.0.0.1:" in refused.errors[0]) == ("error", True)
    assert (report.passed, key.encode() in strict_json(report)) == (True, False)
