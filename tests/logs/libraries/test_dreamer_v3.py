import shutil

import numpy as np
import psutil
import pytest

from formats.support import load, places_of
from logs.libraries import walks
from logs.libraries.checks import FILES, assert_refused, cut_off, load_every_way, spans, whole
from replayserve_app import model
from replayserve_app.formats import ReaderOptions, find_datasets, open_recording

VECTOR = "observations/vector"


def stream(*episodes):
    """A worker's rows, as releases since 2024 keep them."""
    rows = [(e, t, t == walks.length(e)) for e in episodes for t in range(walks.length(e) + 1)]
    return {
        "vector": np.stack([walks.observation(e, t) for e, t, _ in rows]),
        "action": np.int32([0 if last else walks.action(e, t) for e, t, last in rows]),
        "reward": np.float32([walks.reward(e, t - 1) if t else 0 for e, t, _ in rows]),
        "is_first": np.array([t == 0 for _, t, _ in rows]),
        "is_last": np.array([last for _, _, last in rows]),
        "is_terminal": np.array([last and walks.terminates(e) for e, _, last in rows]),
        "stepid": np.zeros((len(rows), 20), np.uint8),
        "dyn/deter": np.ones((len(rows), 3), np.float16),
        "log/coins": np.ones(len(rows)),
    }


def write_chunks(folder, arrays, cuts=(), worker="a"):
    """Later chunks get earlier times, since only the ids may decide the order."""
    folder.mkdir(exist_ok=True, parents=True)
    cuts, paths = [0, *cuts, len(arrays["is_first"])], []
    for i in range(len(cuts) - 1):
        ids = f"{worker}{i:021}-{worker}{i + 1:021}"
        paths.append(folder / f"20250101T000000F{999999 - i}-{ids}-{cuts[i + 1] - cuts[i]}.npz")
        np.savez_compressed(paths[-1], **{key: rows[cuts[i] : cuts[i + 1]] for key, rows in arrays.items()})
    return paths


def test_the_librarys_chunks_of_two_workers_saved_twice_with_unfilled_rows(tmp_path):
    source = load_every_way(FILES / "dreamer_v3", tmp_path, "dreamer_v3")
    assert spans(source, VECTOR) == whole(*range(8))
    assert list(source.header.columns) == [VECTOR, "actions", "rewards", "terminals"]
    assert source.header.discrete_action and not source.warnings


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
@pytest.mark.parametrize("cuts", [(), (4, 5), (1, 7, 10), range(1, 16)])
def test_chunks_may_be_cut_anywhere(tmp_path, monkeypatch, cuts, piece_bytes):
    monkeypatch.setattr(model, "PIECE_BYTES", piece_bytes)
    write_chunks(tmp_path, stream(0, 1, 2), cuts)
    write_chunks(tmp_path, stream(5), [2], worker="b")
    source = load(tmp_path)
    assert spans(source, VECTOR) == whole(0, 1, 2, 5) and not source.warnings
    assert source.header.columns.keys() == {
        VECTOR,
        "actions",
        "rewards",
        "terminals",
        "dyn/deter",
        "log/coins",
    }


def test_nothing_is_joined_across_a_missing_chunk(tmp_path):
    paths = write_chunks(tmp_path, stream(0, 2), [2, 8, 9])
    paths[0].unlink()
    paths[2].unlink()
    source = load(tmp_path)
    assert spans(source, VECTOR) == [(0, 2, 4), (2, 0, 2), (2, 4, 6)]
    assert source.warnings["missing_starts"]["count"] == 2
    late = [(e, 0) for e, seen in enumerate(source.values(VECTOR)) if seen[1] > 0]
    assert places_of(source.warnings["missing_starts"]) == late
    assert source.warnings["unfinished_episodes"]["count"] == 1


def test_a_single_chunk_under_any_name(tmp_path):
    path = write_chunks(tmp_path, stream(0, 1), [7])[0].rename(tmp_path / "upload")
    assert spans(load(path, untrusted=True), VECTOR) == [(0, 0, 4), (1, 0, 1)]


def test_a_chunk_of_2023_needs_its_name(tmp_path):
    path = min((FILES / "dreamer_v3/replay").glob("*-3.npz"))
    assert spans(load(path), VECTOR) == [(2, 0, 1)]
    assert_refused(shutil.copyfile(path, tmp_path / "a.npz"), "only its original name")


def test_a_runs_folder_stands_for_its_only_replay(tmp_path):
    run = tmp_path / "run"
    write_chunks(run / "replay", stream(0), [3])
    write_chunks(run / "eval_replay", stream(1))
    assert find_datasets(tmp_path) == [run / "eval_replay", run / "replay"]
    (run / "metrics.jsonl").write_text('{"step": 1}\n')
    (run / "checkpoint.ckpt").write_bytes(b"\x80\x04.")
    assert_refused(run, "'eval_replay', 'replay' among files in no known format")
    shutil.rmtree(run / "eval_replay")
    assert spans(load(run), VECTOR) == whole(0)


def test_observations_and_actions_under_other_names(tmp_path):
    arrays = stream(0)
    arrays |= {"move": arrays.pop("action"), "image": np.zeros((5, 8, 8, 3), np.uint8)}
    write_chunks(tmp_path, arrays)
    assert_refused(tmp_path, "has no 'action'.*'move'.*columns=")
    source = load(tmp_path, columns={"actions": "move"})
    assert spans(source, VECTOR) == whole(0) and "observations/move" not in source.header.columns
    assert source.header.columns["observations/image"].shape == (8, 8, 3)
    pixels = load(tmp_path, columns={"actions": "move", "observations": "image"})
    assert {"observations", "vector"} < pixels.header.columns.keys()


def test_a_long_chain_keeps_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "PIECE_BYTES", 1000)
    write_chunks(tmp_path / "replay", stream(*range(16)), range(1, 76))
    before = psutil.Process().num_fds()
    with open_recording(tmp_path / "replay", ReaderOptions(), scratch=tmp_path) as recording:
        assert max(psutil.Process().num_fds() for _ in recording.pieces) < before + 20


def test_damaged_chunks_are_named(tmp_path):
    _, second = write_chunks(tmp_path / "cut", stream(0), [2])
    cut_off(second)
    assert_refused(tmp_path / "cut", f"{second.name}.*cut off")

    _, second = write_chunks(tmp_path / "short", stream(0), [2])
    second.rename(str(second).replace("-3.npz", "-9.npz"))
    assert_refused(tmp_path / "short", "has 3 rows, although its name says 9")

    _, second = write_chunks(tmp_path / "unlike", stream(0), [2])
    np.savez(second, **{key: rows[2:] for key, rows in stream(0).items()} | {"vector": np.zeros((3, 5))})
    assert_refused(tmp_path / "unlike", "differs from the chunks before it in 'vector'")

    (only,) = write_chunks(tmp_path / "circle", stream(0))
    only.rename(only.with_name("20250101T000000F000000-a-a-5.npz"))
    assert_refused(tmp_path / "circle", "in a circle")
