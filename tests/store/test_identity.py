"""Datasets that share a folder's name, or their steps, are still told apart."""

import shutil

import h5py
import numpy as np
import pytest

import replayserve
from formats.support import file_f
from replayserve_app.model import Column


def marked(mark, count=1000):
    values = np.full(count, mark, np.float32)
    return {
        "observations": values,
        "actions": values,
        "rewards": values,
        "terminals": np.arange(count) % 50 == 49,
    }


def marks(dataset):
    view = dataset.view(reward_clip=[None, 1e9])
    batch = view.take(range(0, view.info.total_transitions, 1000), fields=["observations", "returns_to_go"])
    assert (batch.returns_to_go[:, 0] == 50 * batch.observations).all()
    return batch.observations.tolist()


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_a_restored_copy_and_its_original_grow_apart(serve, device):
    server = serve(f"--device={device}")
    client, folder = server.client(), server.store / "datasets"
    original = client.create("a", **marked(1))
    shutil.copytree(folder / "a", folder / "b")
    restored = client.dataset("b")
    original.append(**marked(2, 100_000))
    restored.append(**marked(3))
    for _ in range(2):
        assert (marks(original), marks(restored)) == ([1] + [2] * 100, [1, 3])
        client.datasets()
    client.delete("a")
    assert marks(restored) == [1, 3]


def test_a_backup_that_replaces_a_dataset_under_a_running_server_is_taken_for_what_it_is(
    server, client, name
):
    folder, dataset = server.store / "datasets" / name, client.create(name, **marked(1))
    shutil.copytree(folder, folder.with_name(f"{name}-backup"))
    dataset.append(**marked(2))
    assert marks(dataset) == [1, 2]
    backup = client.dataset(f"{name}-backup")
    for mark in (3, 4):
        backup.append(**marked(mark))
    shutil.rmtree(folder)
    folder.with_name(f"{name}-backup").rename(folder)
    assert marks(client.dataset(name)) == [1, 3, 4]
    with pytest.raises(replayserve.FingerprintMismatch):
        dataset.sample(1)


def test_the_same_steps_under_other_splits_refuse_a_pinned_handle(client, name, tmp_path):
    def upload(train):
        with h5py.File(tmp_path / "demos.hdf5", "w") as file:
            for number in range(3):
                for key in ("obs/x", "next_obs/x", "actions", "rewards", "dones"):
                    file[f"data/demo_{number}/{key}"] = np.full((2, 1), number * (key != "dones"), np.float32)
            file["mask/train"] = [train]
        return client.upload(name, tmp_path / "demos.hdf5", overwrite=True)

    first = upload(b"demo_0")
    train = first.view(split="train")
    state = train.batches(2).state_dict()
    upload(b"demo_0")
    assert train.sample(2).rewards.tolist() == [[0], [0]]
    second = upload(b"demo_2")
    assert second.fingerprint == first.fingerprint == state["fingerprint"]
    for call in (lambda: train.sample(2), lambda: first.view(split="train")):
        with pytest.raises(replayserve.FingerprintMismatch, match="other named splits"):
            call()
    resumed = client.dataset(name, fingerprint=first.fingerprint).view(split="train").batches(2)
    with pytest.raises(replayserve.FingerprintMismatch, match="splits"):
        resumed.load_state_dict(state)
    del state["pin"]  # as release 0.1.0 saved it
    resumed.load_state_dict(state)
    assert "pin" not in client.create(name, **file_f(), overwrite=True).batches(2).state_dict()


def test_torch_takes_every_column_of_appends_that_overlap():
    pytest.importorskip("torch")
    from replayserve._gather.base import Gather
    from replayserve._gather.torch_backend import TorchBackend

    values = np.arange(1, 10, dtype=np.float32)
    backend = TorchBackend(dict.fromkeys("ab", Column.of(values)), "cpu")
    backend.extend({"a": values, "b": values[:3]})  # as seen half-way through the second append
    backend.extend({"a": values, "b": values})
    found = np.zeros_like(values)
    backend.gather([Gather("b", np.arange(9), values.dtype)], found.view(np.uint8))
    assert found.tolist() == values.tolist()


@pytest.mark.parametrize("is_full", [True, False])
def test_only_a_full_gpu_passes_for_one(monkeypatch, is_full):
    torch = pytest.importorskip("torch")
    from replayserve.errors import TooLarge
    from replayserve_app.datasets.placement import LocalPlacement

    def fail(*_):
        raise torch.cuda.OutOfMemoryError("out of memory") if is_full else RuntimeError("a driver fault")

    placement, columns = LocalPlacement("torch-cpu"), {"a": Column(np.dtype("<f4"), ())}
    before_reset = placement.allocate(columns, 10, 20)
    monkeypatch.setattr(torch.Tensor, "new_zeros", fail)
    assert placement.allocate(columns, 10, 20, before_reset) is before_reset
    with pytest.raises(TooLarge if is_full else RuntimeError):
        placement.allocate(columns, 10, 20)


def test_a_delete_that_names_a_fingerprint_is_refused_after_any_change(server, client, name):
    def delete(fingerprint):
        return server.http("DELETE", f"/v1/datasets/{name}?fingerprint={fingerprint}&unknown=ignored")

    dataset = client.create(name, **file_f())
    before = dataset.fingerprint
    dataset.append(**file_f())
    for wrong in (before, "", "unavailable", f"{dataset.fingerprint}.other-splits"):
        assert delete(wrong).json["code"] == "fingerprint_mismatch"
    assert delete(dataset.fingerprint).status == 204

    fingerprint = client.create(name, **file_f()).fingerprint
    (server.store / "datasets" / name / "manifest.json").write_text("{")
    assert delete(fingerprint).json["code"] == "fingerprint_mismatch"
    assert delete("unavailable").status == 204
