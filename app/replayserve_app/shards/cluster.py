"""Joining a Ray cluster, or saying at once why not. Left to itself, Ray retries for minutes."""

import atexit
import importlib.util
import logging
import os
import socket
import threading
from concurrent import futures
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from replayserve.errors import InvalidRequest

from .capacity import Resources
from .private import PrivateRay

logger = logging.getLogger("replayserve")

_NAMESPACE = "replayserve"
_REACH_SECONDS = 5
_JOIN_SECONDS = 20
_NODE_CHECK_SECONDS = 5


class Cluster:
    def __init__(self, address: str):
        """`address` is "local", "auto" or HOST:PORT. Ray must not have been imported yet."""
        if importlib.util.find_spec("ray") is None:
            raise ModuleNotFoundError(name="ray")
        os.environ.update(
            RAY_ENABLE_AUTO_CONNECT="0",  # a call that races with `leave` must not start a new Ray
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # stops Ray from probing a public address
            RAY_USAGE_STATS_ENABLED="0",
        )
        if _has_token():
            # Ray 2.60 sends its token to a named head only in this mode, which later releases default to.
            os.environ.setdefault("RAY_AUTH_MODE", "token")
        self._private = PrivateRay() if address == "local" else None
        try:
            if self._private:
                importlib.import_module("ray")  # the slow import overlaps with the start of the private Ray
                address = self._private.wait_for_address()
            else:
                _check_reachable(address)
                _check_on_a_node(address)
            _join(address)
        except BaseException:
            if self._private:
                self._private.stop()
            raise
        self.address = address
        self._left = threading.Event()
        threading.Thread(target=self._end_with_own_node, name="watch-node", daemon=True).start()

    def nodes(self) -> list[Resources]:
        import ray

        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def leave(self) -> None:
        import ray

        self._left.set()
        # With the cluster's head gone this would wait for it, and the process is about to end anyway.
        leaving = threading.Thread(target=ray.shutdown, name="leave-ray", daemon=True)
        leaving.start()
        leaving.join(_REACH_SECONDS)
        if self._private:
            self._private.stop()

    def _end_with_own_node(self) -> None:
        """Exit if this machine's Ray node dies, since the process can then never use Ray again."""
        import ray

        own = ray.get_runtime_context().get_node_id()
        while not self._left.wait(_NODE_CHECK_SECONDS):
            with suppress(Exception):  # if the head stays unreachable, Ray itself ends this process
                if not any(node["NodeID"] == own and node["Alive"] for node in ray.nodes()):
                    logger.error("this server's own Ray node has died; start the node, then the server")
                    os._exit(1)


def _has_token() -> bool:
    """Whether a Ray token is set in any of the three places where Ray looks for one."""
    named = os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")
    return bool(named) or os.path.exists(os.path.expanduser("~/.ray/auth_token"))


def _check_reachable(address: str) -> None:
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _REACH_SECONDS).close()
    except ValueError:
        raise InvalidRequest(
            f"--ray is {address!r}; give the head's HOST:PORT (not a ray:// address), 'auto' or 'local'"
        ) from None
    except OSError as error:
        raise InvalidRequest(
            f"cannot reach Ray at {address}: {error.strerror or error}; "
            "give the address that `ray start --head` printed"
        ) from None


def _check_on_a_node(address: str) -> None:
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise InvalidRequest(
            f"cannot use Ray at {address}: the server must run on a node of the cluster, and none runs "
            "here; first run `ray start --address=HOST:PORT --num-cpus=0`"
        )


def _join(address: str) -> None:
    import ray

    joined: futures.Future[object] = futures.Future()

    def join() -> None:
        try:
            joined.set_result(
                ray.init(address, namespace=_NAMESPACE, log_to_driver=False, logging_level=logging.ERROR)
            )
        except Exception as error:
            joined.set_exception(error)

    # The thread also keeps Ray from taking over SIGTERM. Its exit hook would wait for a stuck thread.
    atexit.unregister(ray.shutdown)
    threading.Thread(target=join, name="join-ray", daemon=True).start()
    try:
        joined.result(_JOIN_SECONDS)
    except futures.TimeoutError:
        raise InvalidRequest(
            f"cannot join Ray at {address}: no answer in {_JOIN_SECONDS} s; check that it is a Ray head's "
            "port, and that this machine is a node of that cluster"
        ) from None
    except Exception as error:
        raise InvalidRequest(f"cannot join Ray at {address}: {error}") from None
