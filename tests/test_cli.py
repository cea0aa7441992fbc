import json
import signal

import numpy as np
import pytest

from formats.support import file_f, load, write_hdf5
from harness import run_cli


def succeeds(*arguments, **variables):
    run = run_cli(*arguments, **variables)
    assert run.returncode == 0, run.stderr
    return run.stdout


def fails(*arguments, **variables):
    run = run_cli(*arguments, **variables)
    assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
    return run.stderr


@pytest.fixture
def f(tmp_path):
    return write_hdf5(tmp_path / "f.h5", file_f())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:1000]), "cut off"),
        (lambda path: path.write_text("hello"), "not an HDF5"),
        (
            lambda path: path.write_text(
                "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
            ),
            "Git LFS",
        ),
        (lambda path: write_hdf5(path, file_f(actions=None)), "actions"),
        (lambda path: write_hdf5(path, file_f(rewards=np.zeros(7))), "rewards"),
    ],
)
def test_a_bad_named_file_stops_the_start(f, tmp_path, damage, cause):
    damage(f)
    message = fails("serve", f, "--port=0", "--data-dir", tmp_path / "store")
    assert cause in message and "f.h5" in message


def test_bad_settings_stop_the_start(server, f, tmp_path):
    serve = "serve", "--data-dir", tmp_path / "store"
    assert "in use" in fails(*serve, f"--port={server.port}")
    assert "unknown option 'episode_end'" in fails(*serve, "--port=0", f, "--option=episode_end=timeouts")
    assert "cache_bytes is 'lots'" in fails(*serve, REPLAYSERVE_CACHE_BYTES="lots")


def test_a_folder_is_served_without_its_bad_files_and_with_options_per_dataset(serve, tmp_path):
    folder = tmp_path / "datasets"
    folder.mkdir()
    write_hdf5(folder / "limited.h5", file_f(timeouts=None))
    np.savez(folder / "plain.npz", **file_f())
    (folder / "broken.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "config.toml").write_text('paths = ["datasets"]\n[datasets.limited]\nmax_episode_steps = 2\n')
    server = serve("--config", tmp_path / "config.toml")
    assert {info.name: info.total_episodes for info in server.client().datasets()} == {
        "limited": 5,
        "plain": 3,
    }
    assert server.stop(signal.SIGINT) == 0
    assert all(words in server.log for words in ("skipped", "broken.h5", server.url, 'dataset("limited")'))


def test_inspect_reports_counts_and_warnings_with_rows(f):
    write_hdf5(f, file_f(actions=np.float32([0, 0, 0, 0, np.nan, 0, 0, 0])), {"note": "\x1b[2J"})
    text, report = succeeds("inspect", f), json.loads(succeeds("inspect", f, "--json"))
    assert all(
        words in text
        for words in ("d4rl", "1 terminated, 1 truncated, 1 unfinished", "mean 12", "non_finite", "rows 4")
    )
    assert "\x1b" not in text and "rows 5, 7\n    as episode:step 1:2, 2:1\n" in text
    assert (report["total_transitions"], report["statistics"]["return"]["max"]) == (6, 15)


def test_inspect_shows_codecs_text_and_action_parts(f):
    members = {"actions/arm": np.zeros((8, 2)), "actions/grip": np.ones(8), "task": np.array([b"go"] * 8)}
    write_hdf5(f, file_f(observations=np.zeros((8, 8, 8, 3), np.uint8), actions=None) | members)
    lines = [line.split() for line in succeeds("inspect", f, "-o", "image_storage=zstd").splitlines()]
    assert ["observations", "uint8", "[8,", "8,", "3]", "zstd"] in lines and ["task", "str", "[]"] in lines
    assert ["action", "part", "grip", "actions[2:3]"] in lines
    assert any(line[:2] == ["image", "storage"] and "zstd" in " ".join(line) for line in lines)


def test_bench_measures_encoded_cameras_without_stacking_them(server, client, name):
    frames = np.zeros((8, 600, 600, 3), np.uint8)
    client.create(name, **file_f(observations=frames), extras={"task": ["go"] * 8}, image_storage="zstd")
    arguments = "--dataset", name, "--gather=server", "--seconds=0.05", "--json"
    (result,) = json.loads(succeeds("bench", server.url, *arguments))
    assert (result["n_frames"], [*result["places"]]) == (1, ["server"])


def test_convert_refuses_losses_and_never_overwrites_unasked(f, tmp_path):
    out = tmp_path / "out.csv"
    assert "would lose" in fails("convert", f, out, "--to=minerva_csv")
    succeeds("convert", f, out, "--to=minerva_csv", "--lossy")
    assert load(out).values("rewards")[0] == [1, 2, 3]
    assert "--overwrite" in fails("convert", out, f, "--to=d4rl")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.h5", "out.csv"]


def test_upload_ls_bench_download_and_rm(server, client, f, name, tmp_path):
    url = {"REPLAYSERVE_URL": server.url}
    client.create_buffer(f"{name}-buffer", 8)
    assert "3 episodes" in succeeds("upload", f, "--name", name, **url)
    assert {name, f"{name}-buffer"} <= set(succeeds("ls", **url).split())
    (result,) = json.loads(succeeds("bench", server.url, "--dataset", name, "--seconds=0.1", "--json"))
    assert (result["dataset"], result["batch_size"]) == (name, 256) and result["round_trip_seconds"] > 0
    assert (result["gather"], [*result["places"]], [*result["skipped"]]) == (
        "trainer",
        ["server", "trainer"],
        ["device"],
    )
    table = succeeds("bench", "--dataset", name, "--seconds=0.1", "--device=cpu", **url).splitlines()
    assert [row.split()[-1] for row in table] == ["GATHER", "server", "trainer", "device"]
    succeeds("download", name, tmp_path / "best.h5", "--view", '{"min_return": 10}', **url)
    assert load(tmp_path / "best.h5").values("rewards") == [[4, 5, 6], [7, 8]]
    assert "no longer holds" in fails("download", name, tmp_path / "old.h5", "--fingerprint=0123", **url)
    succeeds("rm", name, **url)
    assert "there is no dataset" in fails("rm", name, **url)
