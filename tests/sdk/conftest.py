import ssl
import subprocess

import numpy as np
import pytest

from sdk.gateway import Gateway


@pytest.fixture
def gateway(server):
    with Gateway(server) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A PEM file that holds a certificate for 127.0.0.1, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", "key", "-out", "crt"], check=True, capture_output=True, cwd=folder
    )
    (folder / "both.pem").write_text((folder / "crt").read_text() + (folder / "key").read_text())
    return folder / "both.pem"


@pytest.fixture
def tls_gateway(server, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with Gateway(server, context) as gateway:
        yield gateway


@pytest.fixture(params=["socket", "urllib3"])
def reader(request, client):
    """`reader(client)` gives a function that makes one request, and checks its result against the server.

    The request goes over each kind of connection in turn.
    """

    def read(dataset):
        if request.param == "socket":
            return dataset.sample(4096, seed=0, step=0, gather="server").observations
        return dataset._get_frame("/steps", fields="observations").arrays["observations"]

    expected = read(client.dataset("pendulum"))

    def prepare(other):
        dataset = other.dataset("pendulum")
        return lambda: np.testing.assert_array_equal(read(dataset), expected)

    return prepare


@pytest.fixture(params=["socket", "urllib3"])
def sender(request, client, name):
    """`sender(client)` gives a function that sends 16 MB at once, and checks that it is stored once."""
    rows = np.random.default_rng(0).random((2001, 1024 if request.param == "socket" else 2048), np.float32)
    flat = np.zeros(2000, np.float32)
    given = {
        "observations": rows[:-1],
        "actions": flat,
        "rewards": flat,
        "terminals": np.arange(2000) == 1999,
    }

    def prepare(other):
        buffer = other.create_buffer(name, 4000, durable=False)

        def add():
            assert buffer.add(**given, next_observations=rows[1:]).ids.tolist() == list(range(2000))
            assert len(client.buffer(name)) == 2000

        def create():
            assert other.create(name, **given).info.total_steps == 2000

        return add if request.param == "socket" else create

    yield prepare
    if name in [info.name for info in client.buffers()]:
        client.delete_buffer(name)
