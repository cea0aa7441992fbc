"""Plans over HTTP: their documented frame, their limits, and what the SDK makes of a wrong one."""

import numpy as np
import pytest
import xxhash

import replayserve
from gathering.support import assert_whole, everything, first, steps
from replayserve import frame
from sdk.gateway import Gateway, reply


def stored_columns(server, name):
    storage = server.http("GET", f"/v1/datasets/{name}/storage").json
    columns = {}
    for column, described in storage["columns"].items():
        meta, arrays = server.http("GET", f"/v1/datasets/{name}/storage/bytes?column={column}").frame
        assert meta["checksum"] == xxhash.xxh3_128_hexdigest(arrays["bytes"])
        columns[column] = (
            arrays["bytes"].view(described["dtype"]).reshape(storage["total_rows"], *described["shape"])
        )
    return columns


def follow(meta, arrays, columns):
    """What docs/http.md says, one row at a time."""
    batch = {name: array for name, array in arrays.items() if not name.startswith("#")}
    for name, gather in meta["gathers"].items():
        column, rows = columns[gather["column"]], []
        for number in arrays[gather["rows"]].ravel():
            row = column[number]
            if "scaling" in gather:
                shift, scale, low, high = arrays[gather["scaling"]]
                row = np.clip((row.ravel() + shift) * scale, low, high)
            rows.append(np.zeros_like(row) if number == -1 else row)
        if count := gather.get("interleave"):
            rows = [np.concatenate(rows[start : start + count], -1) for start in range(0, len(rows), count)]
        batch[name] = np.array(rows).astype(gather["dtype"]).reshape(gather["shape"])
    return batch


@pytest.mark.parametrize(
    ("route", "options"), [("sample", {"n_steps": 3}), ("windows", {"length": 4, "pad_before": 2})]
)
def test_a_plan_can_be_followed_as_documented(server, client, name, route, options):
    given = steps(200, width=3)
    images = np.random.default_rng(0).integers(1, 256, (200, 6, 5, 3), np.uint8)
    client.create(name, **given | {"observations": (given["observations"].astype(float), images)})
    body = {"batch_size": 300, "n_batches": 2, "seed": 1, "n_frames": 3, **options}
    body["view"] = {"observation_normalize": "standard", "action_clip": [-0.5, 0]}
    path = f"/v1/datasets/{name}/{route}"
    meta, arrays = server.http("POST", path, body | {"plan": True, "share_frames": True}).frame
    expected_meta, expected = server.http("POST", path, body).frame
    assert meta == expected_meta | {"total_rows": 202, "gathers": meta["gathers"]}
    assert {array.dtype for key, array in arrays.items() if key.startswith("#rows")} == {np.dtype(np.int32)}
    followed = follow(meta, arrays, stored_columns(server, name))
    assert followed.keys() == expected.keys()
    for field, array in expected.items():
        np.testing.assert_array_equal(followed[field], array, strict=True)


def test_the_storage_routes_refuse_as_the_others_do(server):
    for target, status in [
        ("nothing/storage", 404),
        ("pendulum/storage?fingerprint=0", 409),
        ("pendulum/storage/bytes?column=../manifest.json", 422),
        ("pendulum/storage/bytes?column=actions&start=-1", 422),
        ("pendulum/storage/bytes?column=actions&fingerprint=0", 409),
    ]:
        assert server.http("GET", f"/v1/datasets/{target}").status == status
    _, arrays = server.http("GET", f"/v1/datasets/pendulum/storage/bytes?column=actions&start={2**40}").frame
    assert not arrays["bytes"].size


def test_tokens_limits_and_metrics(serve):
    limits = "--set=max_reply_bytes=20000", "--set=max_planned_rows=5000"
    server = serve(*limits, is_distant=True, REPLAYSERVE_TOKEN="write", REPLAYSERVE_READ_TOKEN="read")
    server.client(token="write").create("data", **steps(1000))
    for target in ("storage", "storage/bytes?column=actions"):
        assert server.http("GET", f"/v1/datasets/data/{target}").status == 401
    assert server.http("POST", "/v1/datasets/data/sample", {"batch_size": 1, "plan": True}).status == 401

    dataset = server.client(token="read", gather="trainer").dataset("data")
    with pytest.raises(replayserve.TooLarge, match="max_reply_bytes"):
        dataset.sample(5000, gather="server")
    batch = dataset.sample(5000)  # its mirror comes in chunks that are within the limit too
    np.testing.assert_array_equal(batch.observations, steps(1000)["observations"][batch.indices])
    with pytest.raises(replayserve.TooLarge, match="max_planned_rows"):
        dataset.sample(5001)
    first(dataset.batches(10, prefetch=0), 7)
    metrics = server.http("GET", "/metrics", headers={"Authorization": "Bearer read"}).body
    assert b'replayserve_batches_total{kind="dataset",name="data"} 8.0' in metrics
    assert len(first(dataset.batches(1000), 30)) == 30  # an iterator finds the size that is allowed


def test_a_batch_that_is_too_large_for_the_trainer_is_refused(client):
    with pytest.raises(replayserve.TooLarge, match=r"one batch would have [\d,]+ bytes"):
        client.dataset("pendulum-pixels").sample(2_000_000, fields=["observations"])


def set_row(value):
    return lambda meta, arrays: arrays["#rows/0"].put(3, value)


def set_entry(**entry):
    return lambda meta, arrays: meta["gathers"]["observations"].update(entry)


WRONG_PLANS = {
    "row 1010 is out of range; the dataset has 1,010 rows": set_row(1010),
    "row -2 is out of range": set_row(-2),
    "row 2147483647 is out of range": lambda meta, arrays: (
        set_row(2**31 - 1)(meta, arrays),
        meta.update(total_rows=2**40),
    ),
    "its rows are float32": lambda meta, arrays: arrays.update({"#rows/0": arrays["#rows/0"].astype("f4")}),
    r"its rows are int32\[7, 1\]": lambda meta, arrays: arrays.update({"#rows/0": arrays["#rows/0"][1:]}),
    "rewards has 7 rows": lambda meta, arrays: arrays.update(rewards=arrays["rewards"][1:]),
    r"'shape': \[8, 2\]": set_entry(shape=[8, 2]),
    r"'shape': \[8, -8, -8\]": set_entry(shape=[8, -8, -8]),
    r"'dtype': '\|u1'": set_entry(dtype="|u1"),
    r"KeyError\('O'\)": set_entry(dtype="O"),
    "'interleave': 4": set_entry(interleave=4),
    "'scaling': 'rewards'": set_entry(scaling="rewards"),
    r"KeyError\('secrets'\)": set_entry(column="secrets"),
    r"KeyError\('gathers'\)": lambda meta, arrays: meta.pop("gathers"),
    "n_batches, batch_size and total_items are": lambda meta, arrays: meta.update(n_batches=0),
    "for other content": lambda meta, arrays: meta.update(fingerprint="0" * 32),
}


@pytest.mark.parametrize("gather", ["auto", "device"])
def test_a_wrong_plan_is_an_error_and_never_followed(server, name, gather):
    def spoiled(change):
        def answer(exchange):
            meta, arrays = exchange.forward().frame
            arrays = {key: array.copy() for key, array in arrays.items()}
            change(meta, arrays)
            exchange.send(reply(200, frame.encode(meta, arrays)))

        return answer

    with Gateway(server) as gateway:
        dataset = gateway.client(gather=gather).create(name, **steps(1000))
        expected = first(dataset.batches(8, seed=0, device="cpu"), 1)
        batches = dataset.batches(8, seed=0, prefetch=0, device="cpu")
        for message, change in WRONG_PLANS.items():
            gateway.usual = spoiled(change)
            with pytest.raises(replayserve.Error, match=message):
                next(batches)
        gateway.usual = lambda exchange: exchange.relay()
        assert first(batches, 1) == expected


def test_plans_and_mirrors_travel_compressed(distant_server, name):
    received = []
    for compress in (False, True):
        with distant_server.client(compress=compress, gather="trainer") as client:
            dataset = client.create(
                f"{name}-{compress}", **steps(3000) | {"observations": np.ones((3000, 64))}
            )
            everything(dataset)
            received.append(client.received_bytes)
            assert_whole(dataset)
    assert received[1] < received[0] / 10
