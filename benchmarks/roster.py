"""Who takes part in the comparison, and in which workloads."""

import functools
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

REPOSITORY = Path(__file__).resolve().parent.parent
UNIFORM_WORKLOADS = ("V", "V4096", "I", "S")
SAMPLING_WORKLOADS = (*UNIFORM_WORKLOADS, "P")

Group = Literal["replayserve", "remote", "in process", "limit"]


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    group: Group
    module: str
    packages: tuple[str, ...]
    workloads: tuple[str, ...] = SAMPLING_WORKLOADS
    options: dict[str, Any] = field(default_factory=dict)
    needs_namespace: bool = False
    # What a reader of its figures should know.
    note: str = ""
    eases_workload: bool = False  # It is shown for comparison, and is never the "best remote peer".
    environment: str = ""  # its name in install_peers.sh, if that is not `name`

    @property
    def python(self) -> str:
        """The environment that install_peers.sh made for it, or else the running one."""
        own = REPOSITORY / ".venv-peers" / (self.environment or self.name) / "bin" / "python"
        return str(own) if own.exists() else sys.executable

    def versions(self) -> dict[str, str | None]:
        return {package: _installed_version(self.python, package) for package in self.packages}


@functools.cache
def _installed_version(python: str, package: str) -> str | None:
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.run([python, "-c", script], capture_output=True, text=True).stdout.strip() or None


_replayserve = functools.partial(
    Contender, group="replayserve", module="replayserve_http", packages=("replayserve",)
)
_numpy = functools.partial(
    Contender, group="in process", module="numpy_arrays", packages=("numpy",), workloads=UNIFORM_WORKLOADS
)
_replayserve_actors = functools.partial(_replayserve, module="replayserve_actors", workloads=("W",))
_remote_actors = functools.partial(Contender, group="remote", workloads=("W",), needs_namespace=True)
_torchrl_actors = functools.partial(
    _remote_actors, module="torchrl_actors", packages=("torchrl", "torch"), environment="torchrl"
)

CONTENDERS = {
    contender.name: contender
    for contender in (
        _replayserve("replayserve", "replayserve, in the trainer", workloads=UNIFORM_WORKLOADS),
        _replayserve(
            "replayserve-plain",
            "replayserve, in the trainer, plain install",
            workloads=UNIFORM_WORKLOADS,
            options={"hides_numba": True},
            note="For the plain install, numba is hidden from the trainer.",
        ),
        _replayserve(
            "replayserve-all-fields",
            "replayserve, in the trainer, all default fields",
            workloads=("V",),
            options={"all_fields": True},
        ),
        _replayserve(
            "replayserve-device",
            "replayserve, on torch's CPU device",
            packages=("replayserve", "torch"),
            workloads=UNIFORM_WORKLOADS,
            options={"gather": "device"},
        ),
        _replayserve("replayserve-server", "replayserve, in the server", options={"gather": "server"}),
        _replayserve(
            "replayserve-prefetch",
            "replayserve, in the server, `prefetch=4`",
            workloads=("P",),
            options={"prefetch": 4},
        ),
        _replayserve(
            "replayserve-ray",
            "replayserve, in 2 Ray shards",
            packages=("replayserve", "ray"),
            workloads=("V", "I"),
            options={"server_args": ["--ray", "local", "--shards", "2"], "gather": "server"},
            needs_namespace=True,
        ),
        Contender(
            "torchrl",
            "TorchRL over torch.rpc",
            "remote",
            "torchrl_rpc",
            ("torchrl", "torch"),
            needs_namespace=True,
            note="TorchRL keeps 8 calls in flight, also on P, and sends each batch as one packed tensor.",
        ),
        Contender(
            "reverb",
            "Reverb",
            "remote",
            "reverb_grpc",
            ("dm-reverb", "tensorflow"),
            needs_namespace=True,
            note="Reverb reads packed items through parallel tf.data streams, from a table of only 10,000.",
        ),
        _numpy("numpy-take", "NumPy `take`", options={"take": True}),
        _numpy("numpy-index", "NumPy `x[i]`", options={"take": False}),
        Contender("cpprb", "cpprb", "in process", "cpprb_buffer", ("cpprb",), ("V", "V4096", "I", "P")),
        Contender("tianshou", "Tianshou", "in process", "tianshou_buffer", ("tianshou",)),
        Contender(
            "d3rlpy",
            "d3rlpy",
            "in process",
            "d3rlpy_buffer",
            ("d3rlpy",),
            UNIFORM_WORKLOADS,
            note="d3rlpy casts images to float32, and its windows have no next observations.",
        ),
        Contender("socket", "bare loopback socket", "limit", "bare_socket", ()),
        _replayserve_actors("replayserve-writer", "replayserve, durable, `Writer`"),
        _replayserve_actors(
            "replayserve-add", "replayserve, durable, a call for each step", options={"steps_per_call": 1}
        ),
        _replayserve_actors(
            "replayserve-add-4096",
            "replayserve, durable, 4,096 collected by hand",
            options={"steps_per_call": 4096},
        ),
        _remote_actors(
            "reverb-writer",
            "Reverb, `StructuredWriter`",
            module="reverb_actors",
            packages=("dm-reverb", "tensorflow"),
            environment="reverb",
        ),
        _torchrl_actors("torchrl-add", "TorchRL, a call for each step", options={"steps_per_call": 1}),
        *(
            _torchrl_actors(
                f"torchrl-extend-{count}",
                f"TorchRL, {count:,} collected by hand",
                options={"steps_per_call": count},
                eases_workload=True,
            )
            for count in (256, 4096)
        ),
    )
}
