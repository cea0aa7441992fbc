"""The places of warnings' rows stay right through appends and copies, and are derived only if certain."""

import json

import numpy as np
import pytest

from formats.support import file_f, places_of, write_hdf5
from replayserve_app.formats import ReaderOptions, from_arrays
from replayserve_app.store import writing
from replayserve_app.store.generation import Generation
from replayserve_app.store.manifest import LOG, PLACES, Manifest


def with_nans(*rows, column="observations", **changes):
    arrays = file_f(**changes)
    arrays[column][list(rows)] = np.nan
    return arrays


def places(warnings):
    return {warning["code"]: places_of(warning) for warning in warnings if warning["rows"]}


def stored(folder, arrays, **options):
    """Create a dataset or append to it, and return the places that it then has."""
    recording = from_arrays(arrays, [], ReaderOptions(**options))
    if folder.exists():
        writing.append(folder, Manifest.load(folder), Generation.open(folder).latest, recording)
    else:
        writing.create(folder, recording)
    return reopened(folder)


def reopened(folder):
    generation = Generation.open(folder)
    return places(generation.warnings(generation.latest))


def test_places_follow_appends_and_copies(server, client, name, tmp_path):
    dataset = client.create(name, **with_nans(0, 5))
    first, expected = dataset.fingerprint, [(0, 0), (1, 2)]
    assert places(dataset.info.warnings)["non_finite"] == expected
    dataset.append(**with_nans(3))
    late = write_hdf5(tmp_path / "late.h5", with_nans(1, 7, column="rewards"))
    route = f"/v1/datasets/{name}/episodes?stored_reward_timing=arrival"
    assert server.http("POST", route, late.read_bytes()).status == 200
    dataset.extend(client.dataset(name, fingerprint=first))
    dataset.extend(dataset)
    expected += [(4, 0), (6, 0), (8, 0), (9, 0), (10, 2), (12, 0), (13, 2), (16, 0)]

    copy, view = dataset.copy(f"{name}-copy"), dataset.view(episodes=[4])
    for each in (dataset, copy, view):
        assert places(each.info.warnings)["non_finite"] == expected
    for episode, step in expected:
        assert np.isnan(copy[episode].observations[step] + copy[episode].rewards[step]).all()
    assert places(client.dataset(name, fingerprint=first).info.warnings) == {
        "non_finite": expected[:2],
        "no_transition": [(1, 2), (2, 1)],
        "unfinished_episodes": [(2, 1)],
    }


def test_a_subsample_that_keeps_as_many_episodes_moves_the_places(client, name):
    arrays = with_nans(0, 4, 5, 7, terminals=np.arange(8) == 7, timeouts=None)
    dataset = client.create(name, **arrays)
    for seed in range(12):
        copy = dataset.view(subsample={"fraction": 0.13, "seed": seed}).copy(f"{name}-one", overwrite=True)
        row = int(copy.rewards[0]) - 1  # The next row is the final one of the copy.
        assert places(copy.info.warnings)["non_finite"] == [
            (0, 0) if each in (row, row + 1) else None for each in (0, 4, 5, 7)
        ]


def test_the_log_keeps_the_keys_that_earlier_releases_accept(tmp_path):
    stored(tmp_path / "a", with_nans(1))
    (log,) = tmp_path.rglob(LOG)
    assert {tuple(each) for each in json.loads(log.read_text())["warnings"]} == {
        ("code", "count", "message", "rows")
    }


def test_a_line_of_an_interrupted_append_is_not_used(tmp_path, monkeypatch):
    folder = tmp_path / "a"
    before = stored(folder, with_nans(1))
    with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
        failing.setattr(writing, "store_checksum", lambda *arguments: 1 / 0)
        stored(folder, with_nans(2))
    assert reopened(folder) == before
    assert stored(folder, with_nans(6))["non_finite"] == [(0, 1), (5, 0)]


NO_REWARDS = {"rewards": np.zeros(8, np.float32), "timeouts": None}


@pytest.mark.parametrize(
    ("arrays", "options", "underived"),
    [
        (with_nans(0, 2, 7, actions=np.array([0, 0, 0, -1, 0, 0, 0, -1])), {}, set()),
        (with_nans(7, column="next_observations", next_observations=file_f()["observations"] + 1), {}, set()),
        (with_nans(2, 3, 7), {"stored_reward_timing": "arrival"}, set()),
        (with_nans(3, 4), {}, {"non_finite"}),
        (with_nans(4, column="rewards"), {"stored_reward_timing": "arrival"}, {"non_finite"}),
        (with_nans(5, **NO_REWARDS), {"autoreset": "next_step"}, set()),
        (
            with_nans(4, 5, terminals=np.arange(8) == 0),
            {"stored_reward_timing": "arrival"},
            {"non_finite", "one_row_episodes"},
        ),
        (with_nans(2, terminals=np.arange(8) < 2), {}, {"terminal_runs"}),
    ],
)
def test_without_stored_places_only_certain_ones_are_derived(tmp_path, arrays, options, underived):
    folder = tmp_path / "a"
    stored(folder, arrays, **options)
    true = stored(folder, arrays, **options)
    next(folder.rglob(PLACES)).unlink()
    assert reopened(folder) == true | dict.fromkeys(underived)

    after = stored(folder, arrays, **options)
    for code, earlier in true.items():
        assert after[code][: len(earlier)] == ([None] * len(earlier) if code in underived else earlier)
        shift = len(Generation.open(folder).records) // 3 * 2
        assert after[code][len(earlier) :] == [
            place and (place[0] + shift, place[1]) for place in earlier[: len(earlier) // 2]
        ]
