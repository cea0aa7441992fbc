import random
import subprocess
import sys

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from formats.support import file_f
from replayserve import frame


def test_schemathesis_finds_no_server_error(serve, tmp_path):
    server = serve("--demo", "--set=shutdown_seconds=0.5")  # it would wait for links that nobody fetches
    client = server.client()
    # Real names, or nearly every request would end at a 404.
    client.dataset("pendulum").view(episodes=[0, 1]).copy("target").copy("small")
    client.create_buffer("target", 500, alpha=0.5).extend(client.dataset("target"))
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.name" = "target"\n"body.timeout" = 0\n'
        # The target grows with every append, until writing it as CSV takes longer than a request may.
        '[[operations]]\ninclude-path-regex = "export"\nparameters = { "path.name" = "small" }\n'
    )
    command = [
        sys.executable,
        "-c",
        "from schemathesis.cli import schemathesis; schemathesis()",
        "run",
        f"{server.url}/openapi.json",
    ]
    options = "--checks not_a_server_error --max-examples 15 --seed 1 --phases examples,coverage,fuzzing"
    options += " --exclude-method DELETE --exclude-path-regex reset"  # they would take the target away
    run = subprocess.run([*command, *options.split()], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:]
    assert server.metric("replayserve_batches_total") > 20
    assert "small/export-link 200" in server.log
    assert "Traceback" not in server.log


def test_odd_and_damaged_frames_get_no_server_error(server, client, name):
    client.create(name, **file_f())
    client.create_buffer(name, 16, alpha=1.0, n_streams=2)
    steps = file_f(next_observations=file_f()["observations"] + 1)
    update = {"ids": np.arange(3), "priorities": np.ones(3)}
    requests = [
        ("PUT", f"datasets/{name}-new?overwrite=true", {}, steps),
        ("POST", f"datasets/{name}/episodes", {}, steps),
        ("POST", f"buffers/{name}/steps", {"timeout": 0}, steps | {"streams": np.zeros(8, int)}),
        ("POST", f"buffers/{name}/priorities", {}, update),
        ("POST", f"buffers/{name}/sample", {"batch_size": 2, "timeout": 0}, update),
        ("POST", f"buffers/{name}/next", {}, update),
    ]
    odd = [
        np.zeros(()),
        np.zeros(0),
        np.zeros((8, 0)),
        np.ones((8, 2, 2), bool),
        np.full(8, np.nan, np.float16),
        np.full(3, 2**63, np.uint64),
    ]
    rng, statuses = random.Random(0), set()
    for _ in range(1200):
        method, path, meta, arrays = rng.choice(requests)
        if rng.random() < 0.5:
            arrays = arrays | {
                rng.choice([*arrays, "extras/", "extras/a//b", "observations/0", "priorities"]): rng.choice(
                    odd
                )
            }
        if rng.random() < 0.1:
            meta = meta | {
                rng.choice(["tuples", "writer", "timeout"]): rng.choice([b"x", ["observations"], [1], -1])
            }
        body = bytearray(frame.encode(meta, arrays))
        for _ in range(rng.choice([0, 0, 1, 3])):
            body[rng.randrange(len(body))] = rng.randrange(256)
        statuses.add(server.http(method, f"/v1/{path}", body, {"Content-Type": frame.MEDIA_TYPE}).status)
    assert {200, 201, 422} <= statuses <= {200, 201, 408, 413, 422}


def test_the_examples_in_the_api_docs_work(server):
    paths = server.http("GET", "/openapi.json").json["paths"]
    for action in ("sample", "windows"):
        examples = paths[f"/v1/datasets/{{name}}/{action}"]["post"]["requestBody"]["content"][
            "application/json"
        ]["examples"]
        assert {
            server.http("POST", f"/v1/datasets/pendulum/{action}", example["value"]).status
            for example in examples.values()
        } == {200}


def test_unknown_routes_and_methods_get_problem_documents(server):
    assert server.http("GET", "/v2").json["code"] == "not_found"
    wrong = server.http("GET", "/v1/datasets/pendulum/sample")
    assert (wrong.status, wrong.json["code"], wrong.headers["allow"]) == (405, "method_not_allowed", "POST")


def test_metrics_count_batches_and_take_no_label_from_a_stranger(serve, name):
    server = serve("--demo")  # the shared one may have used up its labels for names
    client = server.client()

    def samples():
        families = text_string_to_metric_families(server.http("GET", "/metrics").body.decode())
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    client.create_buffer(name, 300).extend(client.dataset("pendulum").view(episodes=[0]))
    client.dataset("pendulum").view(episodes=[0]).copy(name)
    size = len(server.http("POST", f"/v1/datasets/{name}/sample", {"batch_size": 4, "n_batches": 3}).body)
    for method, path in [
        ("GET", "/stranger"),
        ("POST", "/v1/datasets/stranger/sample"),
        ("GET", "/v1/buffers/stranger"),
    ]:
        server.http(method, path, {"batch_size": 1})
    found = samples()
    assert (
        found["replayserve_batches_total", "dataset", name],
        found["replayserve_sent_bytes_total", "dataset", name],
    ) == (3, size)
    assert (found["replayserve_buffer_steps", name], found["replayserve_buffer_capacity_steps", name]) == (
        200,
        300,
    )
    assert found["replayserve_requests_total", "GET", "/v1/buffers/{name}", "404"] >= 1
    assert "stranger" not in str(found)
