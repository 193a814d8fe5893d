"""A Ray cluster of two nodes and a Slurm cluster of one, private and on loopback only."""

import getpass
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.launching.jobs import wait_for

_RAY = """
import sys
from twinrun.launching.backends.ray_cluster import quiet_ray

with quiet_ray():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for name in ("left", "right"):
        cluster.add_node(num_cpus=int(sys.argv[1]), node_name=name, include_dashboard=False)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""

_SLURM_CONF = """
ClusterName=twinrun
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes={host} Default=YES PriorityTier=1
PartitionName=urgent Nodes={host} PriorityTier=2 PreemptMode=OFF
"""


def ray_token():
    """A token of the tests' own, so that Ray neither reads nor writes one in the home folder."""
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()}


@contextmanager
def ray_cluster(cpus_a_node=2):
    """Yields the variables that lead to it. The nodes are named `left` and `right`."""
    variables = ray_token()
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,  # Short: it holds Unix sockets.
        subprocess.Popen(
            [sys.executable, "-c", _RAY, str(cpus_a_node)],
            env={**os.environ, **variables, "RAY_TMPDIR": folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as keeper,
    ):
        address = keeper.stdout.readline().strip()
        assert address.startswith("127.0.0.1:"), f"Ray did not start: {address}"
        yield {**variables, "RAY_ADDRESS": address}


@contextmanager
def slurm_cluster():
    """Yields the variables that lead Slurm's commands to it. Without them they search DNS."""
    with tempfile.TemporaryDirectory(prefix="slurm") as name, ExitStack() as daemons:
        folder = Path(name)
        host, naming = _loopback_name()
        user, ports = getpass.getuser(), _free_ports(2)
        conf = _SLURM_CONF.format(folder=folder, host=host, user=user, ports=ports)
        (folder / "slurm.conf").write_text(conf)
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        env = {**os.environ, **variables}

        def start(program, *arguments):
            log = daemons.enter_context((folder / f"{program}.out").open("w"))
            command = [*naming, f"/usr/sbin/{program}", *arguments]
            process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            daemons.enter_context(process)
            daemons.callback(process.terminate)

        def ask(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        try:
            wait_for(lambda: "idle\n" in ask("sinfo", "--noheader", "--format=%T"))
        except AssertionError:
            logs = "".join(path.read_text() for path in folder.glob("*.out"))
            raise AssertionError(f"Slurm did not start:\n{logs}") from None
        try:
            yield variables
        finally:
            ask("scancel", f"--user={user}")
            wait_for(lambda: not ask("squeue", "--noheader"))


def _loopback_name():
    """Slurm listens on the address of the host's name. The name, and a prefix that sets it."""
    name = socket.gethostname()
    entries = map(str.split, Path("/etc/hosts").read_text().splitlines())
    if next((entry[0] for entry in entries if name in entry[1:]), None) == "127.0.0.1":
        return name.partition(".")[0], []
    return "localhost", ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


def _free_ports(count):
    with ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in bound]
