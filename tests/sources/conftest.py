import os
import socket

import fsspec.config
import pytest

from formats.support import file_f, write_hdf5
from replayserve_app.datasets import downloads
from sources.hosts import Host, State


@pytest.fixture(scope="package")
def _host():
    with Host() as host:
        yield host
        host.shutdown()


@pytest.fixture(autouse=True)
def host(_host, tmp_path, monkeypatch):
    """The stand-in, empty. Every library is pointed at it, and away from real hosts and real credentials."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "HF_", "GOOGLE_", "FSSPEC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    nowhere = str(tmp_path / "nowhere")
    for name, value in {
        "REPLAYSERVE_CACHE_DIR": str(tmp_path / "cache"),
        "MINARI_DATASETS_PATH": str(tmp_path / "minari"),
        "MINARI_REMOTE": "",
        "NETRC": nowhere,
        "HF_ENDPOINT": f"{_host.url}/hub",
        "HF_HOME": nowhere,
        "HF_TOKEN": "hf_dummy",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "AWS_ENDPOINT_URL": f"{_host.url}/s3",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_CONFIG_FILE": nowhere,
        "AWS_SHARED_CREDENTIALS_FILE": nowhere,
        "BOTO_CONFIG": nowhere,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "STORAGE_EMULATOR_HOST": f"{_host.url}/gs",
        "FSSPEC_GS_TOKEN": "anon",
        "NO_GCE_CHECK": "true",
    }.items():
        monkeypatch.setenv(name, value)
    # These two libraries read their variables on import, which another test may have caused.
    from huggingface_hub import constants

    template = "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", f"{_host.url}/hub")
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", f"{_host.url}/hub{template}")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})

    def loopback_only(name, *arguments, resolve=socket.getaddrinfo, **options):
        assert name in ("127.0.0.1", "localhost"), f"a test tried to reach {name}"
        return resolve(name, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(downloads, "_PAUSE_SECONDS", 0)
    _host.state = State()
    _host.state.url = _host.url
    return _host.state


@pytest.fixture
def f(tmp_path):
    """The bytes of a small D4RL file."""
    return write_hdf5(tmp_path / ".f.h5", file_f()).read_bytes()
