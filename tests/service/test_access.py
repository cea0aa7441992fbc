import json
import socket
import subprocess

import pytest

import replayserve
from formats.support import file_f
from harness import Server, eventually, run_cli

WRITE, READ = "write-secret", "read-secret"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    tokens = {"REPLAYSERVE_TOKEN": WRITE, "REPLAYSERVE_READ_TOKEN": READ}
    server = Server(
        tmp_path_factory.mktemp("guarded"), "--demo", "--log-json", "--log-level=debug", **tokens
    ).start()
    yield server
    server.stop()


def test_data_needs_a_token_and_pages_and_probes_do_not(guarded):
    for token in ("", "wrong", WRITE + "x"):
        with pytest.raises(replayserve.Unauthorized):
            guarded.client(token=token).datasets()
    assert guarded.http("GET", "/metrics").headers["www-authenticate"] == "Bearer"
    assert {
        guarded.http("GET", path).status for path in ("/healthz", "/readyz", "/docs", "/openapi.json")
    } == {200}


def test_the_read_token_samples_but_never_writes(guarded, name):
    owner, reader = guarded.client(token=WRITE), guarded.client(token=READ)
    owner.create_buffer(name, 10, alpha=1.0).extend(owner.create(name, **file_f()))
    dataset, buffer = reader.dataset(name), reader.buffer(name)
    assert (
        len(dataset.view(episodes=[0] * 5000).sample(3))
        == len(buffer.sample(3))
        == len(buffer.next([0, 1, 2]))
        == 3
    )
    report, bearer = {"trainer": "a", "batches": 1}, {"Authorization": f"Bearer {READ}"}
    assert guarded.http("POST", f"/v1/buffers/{name}/pace", report, bearer).status == 200
    for write in (
        lambda: reader.delete(name),
        lambda: dataset.copy("other"),
        lambda: dataset.append(**file_f()),
        lambda: buffer.update_priorities([0], [2]),
        lambda: buffer.update_priorities([0], [2], wait=False) or buffer.sample(1),
        lambda: buffer.to_dataset("other"),
        buffer.reset,
        buffer.delete,
    ):
        with pytest.raises(replayserve.Forbidden):
            write()


def test_a_link_gives_one_file_once_and_opens_nothing_else(guarded, server):
    route, reader = "/v1/datasets/pendulum/export-link", {"Authorization": f"Bearer {READ}"}
    assert guarded.http("GET", route).status == 401
    assert guarded.http("POST", "/v1/datasets/new/check-upload", headers=reader).status == 403
    made = guarded.http("GET", route, headers=reader).json
    link, key = f"/{made['link']}", made["link"].partition("=")[2]
    assert guarded.http("GET", f"/v1/datasets?key={key}").status == 401
    assert guarded.http("GET", "/v1/datasets", headers={"Authorization": f"Bearer {key}"}).status == 401
    assert guarded.http("POST", link, f"key={key}", {"X-HTTP-Method-Override": "GET"}).status == 401
    assert guarded.http("GET", link.replace(key, "a" * len(key))).status == 404
    assert guarded.http("GET", link.replace(key, "*")).status == 422
    assert len(guarded.http("GET", link).body) == made["nbytes"] > 0
    assert guarded.http("GET", link).status == 404
    assert key not in guarded.log

    link = "/" + server.http("GET", route).json["link"]
    for foreign in ({"Sec-Fetch-Site": "cross-site"}, {"Host": "rebound.example"}):
        assert server.http("GET", route, headers=foreign).status == 403
        assert server.http("GET", link, headers=foreign).status == 403
    assert server.http("GET", link).status == 200


def test_a_token_is_checked_before_the_body_is_read(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port), 30) as connection:
        connection.sendall(
            b"PUT /v1/datasets/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_logs_are_json_with_request_ids_and_no_token(guarded):
    headers = {"Authorization": f"Bearer {WRITE}", "X-Request-ID": "trace-1"}
    answer = guarded.http("GET", f"/v1/datasets/{READ}%0Aforged?token={WRITE}", headers=headers)
    assert answer.headers["x-request-id"] == answer.json["request_id"] == "trace-1"
    (line,) = eventually(lambda: [line for line in guarded.log.splitlines() if "trace-1" in line])
    assert json.loads(line)["path"] == "/v1/datasets/[token]\nforged"
    assert WRITE not in guarded.log and READ not in guarded.log


def test_a_path_cannot_forge_a_line_of_the_text_log(server):
    server.http("GET", "/v1/datasets/a%0Aforged%1B[2J")
    eventually(lambda: r"a\nforged\x1b[2J" in server.log)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_with_no_token_a_foreign_host_or_origin_is_refused(server, headers, status):
    assert server.http("GET", "/v1/buffers", headers=headers).status == status


def test_a_public_host_needs_a_token():
    refused = run_cli("serve", "--host=0.0.0.0")
    assert refused.returncode == 1 and "REPLAYSERVE_TOKEN" in refused.stderr


def test_tls(serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = serve("--demo", "--ssl-certfile", certificate, "--ssl-keyfile", key, wait=False)
    url = f"https://127.0.0.1:{server.port}"
    eventually(lambda: url in server.log, 120)
    client = replayserve.Client(url, verify=certificate)
    pixels = client.dataset("pendulum-pixels")
    again = client.upload("again", pixels.dump(tmp_path / "pixels.h5"))
    assert (
        again.sample(999, seed=0, step=0).observations == next(pixels.batches(999, seed=0)).observations
    ).all()
    with pytest.raises(replayserve.Unreachable, match="not trusted"):
        replayserve.Client(url).datasets()
