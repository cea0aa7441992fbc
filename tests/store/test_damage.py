"""One flipped bit in any stored file: the server starts, and what it serves is right."""

import json
import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import replayserve
from formats.support import file_f, write_hdf5
from harness import eventually, run_cli

FLIPS = int(os.environ.get("FLIPS_PER_FILE", 25))
SEED = int(os.environ.get("FLIPS_SEED", 0))


def flip(path, rng):
    content = bytearray(path.read_bytes())
    # SQLite's pages are mostly unused, so flips go where something is stored, or right beside it.
    places = np.flatnonzero(np.convolve(np.frombuffer(content, np.uint8) != 0, np.ones(5), "same"))
    place = rng.choice(places if len(places) else range(len(content)))
    if path.suffix == ".sqlite" and rng.random() < 0.4:  # the heads of the file and of its pages
        place = rng.choice([rng.randrange(112), rng.randrange(0, len(content), 4096) + rng.randrange(16)])
    content[place] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def steps(start, count):
    values = np.arange(start, start + count, dtype=np.float32)
    rows = {"observations": values, "next_observations": values + 1, "actions": values.astype(int) % 3}
    return rows | {"rewards": values, "terminals": values % 7 == 6, "extras": {"costs": values}}


def dataset_as_served(client, name):
    dataset = client.dataset(name)
    fields = [*dataset.take([0]).as_dict(), "timeouts", "returns_to_go", "costs"]
    batch = dataset.take(range(dataset.info.total_transitions), fields=fields, reward_timing="arrival")
    return (
        dataset.info | {"name": None},
        repr_of(batch),
        repr_of(dataset.sample_windows(9, 2, seed=0, step=0)),
    )


def buffer_as_served(client, name):
    buffer = client.buffer(name)
    fields = [*buffer.take(buffer.ids()[:1]).as_dict(), "timeouts", "timesteps", "episode_ids", "costs"]
    before = (
        buffer.info | {"name": None},
        repr_of(buffer.take(buffer.ids(), fields=fields, n_steps=3, beta=1.0)),
    )
    return before, [rows.tolist() for rows in buffer.add(**steps(60, 2), streams=0)]


def repr_of(batch):
    return repr({name: np.asarray(rows).tolist() for name, rows in batch.as_dict().items()})


def refusals(client, kind, as_served, names):
    """The names that are refused. Each of them is listed, says why, and can be deleted and used again."""
    listed = {entry.name: entry for entry in client.unavailable() if entry.kind == kind}
    for name in listed.keys() & names:
        assert listed[name].state == "damaged" or "later release" in listed[name].cause, listed[name]
        with pytest.raises(replayserve.BadFile, match=name):
            as_served(client, name)
        if kind == "dataset":
            client.delete(name)
            client.create(name, **file_f())
        else:
            client.delete_buffer(name)
            client.create_buffer(name, 8).delete()
    return listed.keys() & names


def test_a_dataset_is_right_or_refused_or_caught_by_verify(serve):
    server, rng = serve(), random.Random(SEED)
    client, folder = server.client(), server.store / "datasets"
    client.create("whole", **steps(0, 30), action_size=4).append(**steps(30, 30))
    expected = dataset_as_served(client, "whole")
    server.stop()
    flipped = {}
    for file in [path.relative_to(folder / "whole") for path in (folder / "whole").rglob("*.*")]:
        is_column = file.stem.isdigit()
        for number in range(3 if is_column else FLIPS):
            name = f"{file.stem}-{number}"
            flip(shutil.copytree(folder / "whole", folder / name) / file, rng)
            flipped[name] = is_column
    assert {name.partition("-")[0] for name in flipped} == {
        "manifest",
        "commits",
        "episodes",
        "checksums",
        "places",
        *"01234",
    }

    sizes = sorted(path.stat().st_size for path in folder.rglob("*.bin"))
    server.start()
    assert sorted(path.stat().st_size for path in folder.rglob("*.bin")) == sizes, "damage cuts off nothing"
    refused = refusals(client, "dataset", dataset_as_served, flipped)
    for name, is_column in [*flipped.items(), ("whole", False)]:
        assert name in refused or is_column or dataset_as_served(client, name) == expected, name
    verified = run_cli("verify", "--data-dir", server.store, "--json")
    caught = {entry["name"] for entry in json.loads(verified.stdout) if entry["state"] == "damaged"}
    assert (verified.returncode, caught) == (1, {name for name, is_column in flipped.items() if is_column})
    assert "Traceback" not in server.log


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_buffer_is_right_or_refused(serve, how):
    server, rng = serve(), random.Random(SEED)
    client, folder = server.client(), server.store / "buffers"
    buffer = client.create_buffer("whole", 400, n_streams=2, alpha=1.0)
    for start in range(0, 600, 100):
        buffer.add(**steps(start, 100), streams=start // 100 % 2)
    buffer.update_priorities(range(300, 500), np.arange(200.0))
    server.restart()
    for start in (50, 55):  # after a kill, these are in the write-ahead log alone
        buffer.add(**steps(start, 5), streams=0)
    server.stop(how)
    files = sorted(folder.iterdir())
    assert [file.suffix for file in files] == (
        [".sqlite"] if how == signal.SIGTERM else [".lock", ".sqlite", ".sqlite-wal"]
    )
    names = set()
    for flipped in files:
        for number in range(FLIPS * (4 if flipped.suffix == ".sqlite" else 1)):
            names.add(name := f"{flipped.suffix[1:]}-{number}")
            for file in files:
                shutil.copy(file, file.with_stem(name))
            flip(flipped.with_stem(name), rng)

    server.start()
    expected, refused = buffer_as_served(client, "whole"), refusals(client, "buffer", buffer_as_served, names)
    for name in names - refused:
        assert buffer_as_served(client, name) == expected, name
    assert len(refused) > len(names) / 3 and "Traceback" not in server.log


def test_files_of_release_0_1_0_are_checked_without_checksums(serve, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path / "old")
    folder, rng, names = tmp_path / "old" / "datasets", random.Random(SEED), set()
    for file in (folder / "appended").rglob("*.bin"):
        for number in range(FLIPS if file.stem == "episodes" else 1):
            names.add(name := f"{file.stem}-{number}")
            flip(
                shutil.copytree(folder / "appended", folder / name) / file.relative_to(folder / "appended"),
                rng,
            )
    journal = tmp_path / "old" / "buffers" / "ring.sqlite"
    content = bytearray(journal.read_bytes())
    label = np.int64([7, 1, 3]).tobytes()  # the id, episode and timestep of its newest step
    content[content.index(label) + 43] ^= 0x40  # that step's stream
    journal.write_bytes(content)
    client = serve("--data-dir", tmp_path / "old").client()
    assert {entry.name for entry in client.unavailable()} == names | {"ring"}
    assert [info.name for info in client.datasets()] == ["appended"]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_a_missing_or_cut_off_file_is_named_and_a_restore_mends_it(server, client, name, harm):
    folder = server.store / "datasets"
    client.create(name, **file_f())
    for file in ("0.bin", "episodes.bin", "commits.jsonl"):
        (path,) = shutil.copytree(folder / name, folder / f"{name}-{file}").rglob(file)
        content = path.read_bytes()
        harm(path)
        with pytest.raises(replayserve.BadFile, match=f"{name}-{file}' is damaged: {file}"):
            client.dataset(f"{name}-{file}")
        assert f"is damaged: {file}" in run_cli("ls", "--url", server.url).stdout
        path.write_bytes(content)
        assert len(client.dataset(f"{name}-{file}")) == 3


def test_a_damaged_import_is_made_again_and_verify_names_its_file(serve, tmp_path):
    server = serve(write_hdf5(tmp_path / "f.h5", file_f()))
    client, rng = server.client(), random.Random(SEED)
    client.create_buffer("b", 8).add(**steps(0, 5))
    server.stop()
    flip(next(server.store.rglob("episodes.bin")), rng)
    server.start()
    assert client.dataset("f").rewards.tolist() == list(range(1, 9))
    eventually(lambda: len(list(server.store.rglob("0.bin"))) == 1)
    running = run_cli("verify", "--data-dir", server.store)
    assert (
        running.returncode == 0 and "f.h5: ok" in running.stdout and "belongs to the server" in running.stdout
    )
    server.stop()
    assert run_cli("verify", "b", "--data-dir", server.store).stdout == "buffer b: ok\n"
    flip(next(server.store.rglob("0.bin")), rng)
    os.truncate(server.store / "buffers" / "b.sqlite", 5000)
    verified = run_cli("verify", "--data-dir", server.store)
    assert verified.returncode == 1 and "buffer 'b' is damaged" in verified.stdout
    assert "f.h5: its stored copy is damaged: episodes 0 to 2" in verified.stdout
    assert "nothing named 'c'" in run_cli("verify", "c", "--data-dir", server.store).stderr
