"""The server's settings. Flags override REPLAYSERVE_<NAME> variables, which override the config file."""

import ipaddress
import os
import resource
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
import psutil
import tomli
from pydantic import BeforeValidator, ByteSize, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from replayserve._urls import is_remote
from replayserve.errors import BadFile, InvalidRequest

from ..refusals import invalid

Bytes = Annotated[ByteSize, Field(gt=0)]  # a number, or text such as "256MiB"
Seconds = Annotated[float, Field(gt=0)]
Words = Annotated[
    list[str], NoDecode, BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)
]


def _size(text: str) -> Any:
    return Field(default=text, validate_default=True)


def _share_of_descriptors(divisor: int, most: int) -> Any:
    """A field whose default is a share of the hard limit on open files, to which `serve` raises its limit."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return Field(default=most if hard == resource.RLIM_INFINITY else min(hard // divisor, most), ge=1)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="REPLAYSERVE_", env_ignore_empty=True, extra="forbid")

    paths: Words = []
    option: Words = []  # KEY=VALUE reader options for every path
    datasets: dict[str, dict[str, Any]] = {}  # each dataset's `path` and reader options, by its name
    demo: bool = False
    demo_if_empty: bool = False
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("replayserve"))
    import_dir: Path | None = None  # where served files are copied to; by default `data_dir`
    read_only: bool = False
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?|torch-cpu)$")
    ray: str | None = None
    shards: int | None = Field(default=None, ge=1)
    shard_gpus: float = Field(default=0.1, ge=0.001, le=1)  # the share of a GPU that a shard reserves
    shard_linger_seconds: float = Field(default=60, ge=5)  # how long shards outlive their last server

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int = Field(default=1, ge=1)
    token: SecretStr | None = None
    read_token: SecretStr | None = None
    no_auth: bool = False
    allowed_hosts: Words = []
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    log_json: bool = False
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    max_reply_bytes: Bytes = Field(default=ByteSize(512 << 20), le=2**32 - 1)
    max_planned_rows: int = Field(default=1 << 22, ge=1)
    max_body_bytes: Bytes = _size("16MiB")
    max_add_bytes: Bytes = _size("256MiB")
    max_upload_bytes: Bytes = _size("1TiB")
    max_expanded_bytes: Bytes = _size("2TiB")
    max_nesting: int = Field(default=16, ge=1, le=100)
    max_columns: int = Field(default=30_000, ge=4)  # Linux allows a process 65,530 maps by default
    max_jobs: int = Field(default=8, ge=1)
    max_scratch_bytes: Bytes | None = None  # by default it follows the disk's free space
    # A connection with a transfer takes up to three descriptors, and so does a durable buffer.
    max_connections: int = _share_of_descriptors(4, 16_384)
    max_buffers: int = _share_of_descriptors(20, 4096)
    max_buffer_bytes: Bytes = Field(default_factory=lambda: ByteSize(psutil.virtual_memory().total * 0.8))
    reply_budget_bytes: Bytes = _size("1GiB")
    max_waiting_bytes: Bytes = _size("256MiB")
    cache_bytes: Bytes = _size("512MiB")
    parse_seconds: Seconds = 3600
    parse_memory_bytes: Bytes = _size("4GiB")
    stall_seconds: Seconds = 30
    shutdown_seconds: Seconds = 5

    @property
    def has_tokens(self) -> bool:
        return self.token is not None or self.read_token is not None

    @model_validator(mode="after")
    def _check_together(self) -> "Settings":
        if not (self.has_tokens or self.no_auth or is_loopback(self.host)):
            raise ValueError(
                f"--host {self.host} would let anyone on the network read and delete data; "
                "set REPLAYSERVE_TOKEN, or give --no-auth"
            )
        if self.workers > 1 and self.device.startswith("cuda") and not self.ray:
            raise ValueError(f"--device {self.device} needs one worker, not {self.workers}")
        if self.shards and not self.ray:
            raise ValueError("--shards needs --ray ADDRESS")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ValueError("--ssl-keyfile needs --ssl-certfile")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_settings(flags: dict[str, Any], config: Path | None) -> Settings:
    config = config or (Path(name) if (name := os.environ.get("REPLAYSERVE_CONFIG")) else None)
    try:
        return Settings(**(_read_config(config) if config else {}) | EnvSettingsSource(Settings)() | flags)
    except ValidationError as error:
        raise invalid(error.errors()) from None
    except SettingsError as error:
        raise InvalidRequest(str(error)) from None


def _read_config(path: Path) -> dict[str, Any]:
    try:
        values = tomli.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadFile(f"cannot read the config file {path}: {error}") from None
    # Paths are relative to the file, wherever the server is started.
    datasets = values.get("datasets")
    for table in [values, *(datasets.values() if isinstance(datasets, dict) else ())]:
        for key in ("path", "data_dir", "import_dir", "ssl_certfile", "ssl_keyfile"):
            if isinstance(table, dict) and isinstance(table.get(key), str):
                table[key] = _beside(path, table[key])
    if isinstance(values.get("paths"), list):
        for number, entry in enumerate(values["paths"], 1):
            if isinstance(entry, list | dict):  # It is not quoted, since it may have a URL's password.
                raise BadFile(
                    f"entry {number} of paths in the config file {path} is a list or a table, not a path"
                )
        values["paths"] = [_beside(path, str(entry)) for entry in values["paths"]]
    return values


def _beside(config: Path, entry: str) -> str:
    """A path from the config file's folder. A URL or an id stays as it is, even with NAME= before it."""
    path = config.parent / Path(entry).expanduser()
    if (is_remote(entry) or is_remote(entry.partition("=")[2])) and not os.path.lexists(path):
        return entry
    return str(path)
