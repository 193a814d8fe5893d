"""Connecting to Ray, or starting it, and checking that its nodes see our files."""

import os
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

from twinrun.base.errors import TwinrunError, import_extra
from twinrun.base.version import VERSION

Node = Mapping[str, Any]
Stamps = dict[str, tuple[int, int] | None]

_OBJECT_STORE_BYTES = 100 << 20  # Only requests and metrics travel.
_CONNECT_SECONDS = 10
_CHECK_SECONDS = 300


@contextmanager
def quiet_ray() -> Iterator[Any]:
    """Ray, set so that nothing it starts in this block calls out or listens beyond loopback.

    With usage reporting off, Ray's API server still asks three cloud metadata addresses where it
    runs, and no setting stops that. Tasks do not need that server, so it is not started. The
    loopback mode also keeps Ray from finding its own address by a route to a public one.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    ray = import_extra("ray", "ray", "--launcher ray")
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield ray


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """Ray, connected. A connection that the calling program has made is used, and left open."""
    ray = import_extra("ray", "ray", "--launcher ray")
    if ray.is_initialized():
        yield ray
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    own = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
    options = own if address == "local" else {}
    with ExitStack() as connection:
        # Ray prints news of lost workers on stdout, which is the report's.
        connection.enter_context(redirect_stdout(sys.stderr))
        connection.callback(ray.shutdown)
        try:
            _check_reachable(address)
            with quiet_ray():
                ray.init(address, log_to_driver=False, logging_level="ERROR", **options)
        except Exception as error:  # Ray has no one type for a failed start.
            raise TwinrunError(
                f"cannot use Ray at {address}: {error}. Check the address, and that this machine "
                "is a node of that cluster."
            ) from None
        yield ray


def _check_reachable(address: str) -> None:
    """Ray retries a wrong address for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if host and port.isdigit():
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()


def living_nodes(ray: Any) -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_node(ray: Any, node: Node) -> Any:
    """The scheduling strategy that allows this node alone."""
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


def stamps(paths: Sequence[str]) -> Stamps:
    """Each file's size and time. It is opened, because that makes NFS drop what it has cached."""
    found: Stamps = dict.fromkeys(paths)
    for path in paths:
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
        except OSError:
            continue
        found[path] = status.st_size, int(status.st_mtime)
    return found


def difference_here(version: str, folder: str, expected: Stamps) -> str | None:
    """On a worker: what it does not have as the controller has it. Also enters the folder."""
    host = socket.gethostname()
    if version != VERSION:
        return f"the Ray node {host} has twinrun {VERSION}, not {version}. Install the same on all."
    try:
        os.chdir(folder)
        found = stamps(list(expected))
        unseen = next((path for path in expected if found[path] != expected[path]), None)
    except OSError:
        unseen = folder
    return unseen and (
        f"the Ray node {host} does not see {unseen} as this machine does. "
        "Work on a file system that every node mounts at the same path."
    )


def check_nodes(ray: Any, nodes: Sequence[Node], paths: Sequence[str]) -> None:
    """Raise unless each node has twinrun, our working directory and these files."""
    check = ray.remote(num_cpus=0)(difference_here)
    ours = VERSION, os.getcwd(), stamps(paths)
    asked = [check.options(scheduling_strategy=on_node(ray, node)).remote(*ours) for node in nodes]
    for node, answer in zip(nodes, asked, strict=True):
        try:
            difference = ray.get(answer, timeout=_CHECK_SECONDS)
        except ray.exceptions.RayError as error:
            raise TwinrunError(
                f"the Ray node {node['NodeManagerHostname']} cannot run twinrun's tasks: "
                f"{last_line(error)}. Check that it is up, and has twinrun installed."
            ) from None
        if difference:
            raise TwinrunError(difference)


def last_line(error: Exception) -> str:
    """Ray's errors carry the worker's whole traceback."""
    return str(error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__
