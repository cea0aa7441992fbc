"""A real Ray cluster of several nodes, inside a namespace."""

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from harness import environment
from replayserve_app.shards.private import confine
from scaling.isolation import family, is_running, with_mounts

ADDRESS = "127.0.0.1:6379"


class RayCluster:
    def __init__(self, namespace, hidden):
        """The head has no CPUs, so it holds no shards. No node sees what is in the folder `hidden`."""
        self._namespace, self.hidden, self.workers = namespace, hidden, []
        # pytest's own folders are too deep for the paths of Ray's sockets.
        self._folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self.variables = confine(self._folder) | {
            "RAY_TMPDIR": str(self._folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_worker_niceness": "0",  # or other tests would starve the actors
        }
        script = Path(__file__).with_name("ray_nodes.py")
        self._nodes = namespace.run(
            [*with_mounts([["-t", "tmpfs", "none", hidden]]), sys.executable, script],
            self._folder / "nodes.log",
            # Only the nodes are told the mode, since a server must work it out from having a token.
            env=environment(**self.variables, RAY_AUTH_MODE="token"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.head = self._add_node(num_cpus=0, gcs_server_port=6379, include_dashboard=False, no_monitor=True)

    def add_workers(self, count, **options):
        """A worker is its raylet, whose descendants are the node's other processes."""
        self.workers += [self._add_node(num_cpus=1, **options) for _ in range(count)]

    def server(self, folder, *arguments, **variables):
        return self._namespace.server(folder, f"--ray={ADDRESS}", *arguments, **self.variables | variables)

    def worker_with(self, pid):
        (node,) = set(psutil.Process(pid).parents()) & set(self.workers)
        return node

    def actors(self):
        return {member.pid for member in family(self._nodes) if _is_actor(member)}

    def remove_files(self):
        shutil.rmtree(self._folder, ignore_errors=True)

    def _add_node(self, **options):
        print(json.dumps(options | {"include_log_monitor": False}), file=self._nodes.stdin, flush=True)
        pid = self._nodes.stdout.readline()
        assert pid, (self._folder / "nodes.log").read_text()
        return psutil.Process(int(pid))


def _is_actor(process):
    try:
        return is_running(process) and process.name().startswith("ray::Shard")
    except psutil.NoSuchProcess:
        return False
