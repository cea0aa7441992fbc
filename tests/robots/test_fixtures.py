"""Every dataset in ../shared/data/robots against its true values, by path and by upload."""

import json
import re

import numpy as np
import pytest

from formats.support import SHARED_DATA
from harness import Server

ROBOTS = SHARED_DATA / "robots"
STORAGES = ("raw", "source", "zstd")
DEPTH = "observation.images.top_depth"

# For each format, the truth's names as patterns, with the column that each becomes. None is no column.
NAMES = {
    "aloha": {"action": "actions"},
    "dopamine": {"(observation|action|reward|terminal)": r"\1s"},
    "lerobot": {
        "action": "actions",
        r"next\.reward": "rewards",
        r"next\.done": "terminals",
        r"next\.success": "success",
        r"observation\.(\w+)\.(\w+)": r"observations/\1/\2",
        r"(?:observation\.(.+)|(state|image|wrist_image))": r"observations/\1\2",
        "index|episode_index|frame_index|task_index": None,
    },
    "libero": {"obs/(.+)": r"observations/\1", "dones": "terminals"},
    "maniskill": {"obs(/.+)?": r"observations\1"},
    "rlds": {
        "steps/observation(/.+)?": r"observations\1",
        "steps/(action|reward)": r"\1s",
        "steps/is_terminal": "terminals",
        "steps/language_instruction": "task",
        "steps/is_(first|last)": None,
        "steps/(.+)": r"\1",
    },
    "zarr": {"(action|reward)": r"\1s", "(.+)": r"observations/\1"},
}


def datasets() -> list:
    if not (ROBOTS / "MANIFEST.json").exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the sample files are absent"))]
    return [
        pytest.param(entry | {"folder": folder, "kind": entry["format"].partition("_")[0]}, id=entry["path"])
        for folder in (ROBOTS, ROBOTS / "public")
        for entry in json.loads((folder / "MANIFEST.json").read_text())
        if entry["format"] != "mp4_only"
    ]


def column_name(kind: str, source_name: str) -> str | None:
    for pattern, name in NAMES[kind].items():
        if match := re.fullmatch(pattern, source_name):
            return name and match.expand(name)
    return source_name


def flat(tree: dict, prefix: str = "") -> dict:
    leaves = {}
    for name, value in tree.items():
        leaves |= flat(value, f"{prefix}{name}/") if isinstance(value, dict) else {prefix + name: value}
    return leaves


def assert_matches_truth(entry: dict, dataset) -> None:
    expect, kind = entry["expect"], entry["kind"]
    last_row_is_final = "filler" in entry["notes"]
    assert dataset.info.format == {"libero": "robomimic"}.get(kind, kind)
    episodes = list(dataset.episodes)
    assert [episode.length + last_row_is_final for episode in episodes] == expect["episode_lengths"]
    assert sum(episode.compute_return() for episode in episodes) == pytest.approx(expect["reward_sum"])
    columns = [flat(episode.columns) for episode in episodes]
    assert sorted({task for each in columns for task in each.get("task", ())}) == expect["tasks"]
    for split, numbers in expect.get("splits", {}).items():
        assert [e.length for e in dataset.view(split=split).episodes] == [episodes[i].length for i in numbers]

    with np.load(entry["folder"] / entry["truth"]) as truth:
        for key in truth.files:
            number, _, source_name = key.partition("/")
            if not number.isdigit() or not (name := column_name(kind, source_name)):
                continue
            true, length, found = truth[key], episodes[int(number)].length, columns[int(number)]
            true = np.broadcast_to(true, length) if not true.ndim else true
            if len(true) > length and name.startswith("observations"):
                final = found[name.replace("observations", "final_observation", 1)]
                np.testing.assert_array_equal(final, true[length], err_msg=key)
            true = true[-length:] if name == "terminals" else true[:length]
            if source_name == DEPTH:  # Its truth is in millimetres, with the channel first.
                np.testing.assert_allclose(found[name], np.moveaxis(true, 1, 3), atol=0.5, err_msg=key)
                continue
            if name not in ("rewards", "terminals") and true.dtype.kind != "U":
                assert found[name].dtype == true.dtype, key
            rows = found[name] if true.ndim > 1 else found[name].reshape(length)
            np.testing.assert_array_equal(rows, true, err_msg=key)


@pytest.fixture(scope="module", params=STORAGES)
def by_path(request, tmp_path_factory):
    """A client of a server that was started with every dataset's path, and the storage that it uses."""
    entries = [parameter.values[0] for parameter in datasets()]
    paths = [f"{served_name(entry)}={entry['folder'] / entry['path']}" for entry in entries]
    options = ["--option=merge=true", f"--option=image_storage={request.param}"]
    server = Server(tmp_path_factory.mktemp("robots"), *options, *paths).start()
    with server.client() as client:
        yield client, request.param
    server.stop()


def served_name(entry: dict) -> str:
    return entry["path"].replace("/", "-")


@pytest.mark.parametrize("entry", datasets())
def test_dataset_matches_its_truth_by_path_and_by_upload(entry, by_path, name):
    client, storage = by_path
    served = client.dataset(served_name(entry))
    assert_matches_truth(entry, served)
    uploaded = client.upload(name, entry["folder"] / entry["path"], image_storage=storage)
    assert_matches_truth(entry, uploaded)
    assert uploaded.fingerprint == served.fingerprint
