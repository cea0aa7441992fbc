"""What an export loses reaches whoever asked for it."""

import json
import pickle

import numpy as np
import pytest

from formats.support import file_f, write_hdf5
from replayserve.info import ExportWarning
from replayserve_app.cli.local import convert
from replayserve_app.cli.remote import download


def test_the_sdk_warns_and_returns_the_losses(client, name, tmp_path):
    dataset = client.upload(name, write_hdf5(tmp_path / "f", file_f(), {"env": "Toy"}))
    with pytest.warns(ExportWarning) as caught:
        path = dataset.dump(tmp_path / "out.csv", "minerva_csv", lossy=True)
    assert [str(each.message) for each in caught] == [warning["message"] for warning in path.warnings]
    assert {each.filename for each in caught} == {__file__}
    first, *_, last = path.warnings
    assert (first["code"], last["code"]) == ("accepted_loss", "not_exported") and "'env'" in last["message"]
    assert pickle.loads(pickle.dumps(path)) == tmp_path / "out.csv"
    assert not dataset.dump(tmp_path / "out.hdf5").warnings


def test_the_command_line_names_the_losses(server, client, name, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    client.upload(name, source := write_hdf5(tmp_path / "f", file_f()))
    convert(str(source), tmp_path / "a", "minari", lossy=True)
    converted = capsys.readouterr()
    download(name, tmp_path / "b", "minari", lossy=True, url=server.url)
    for printed, path in ((converted, tmp_path / "a"), (capsys.readouterr(), tmp_path / "b")):
        assert printed.out.splitlines()[0] == str(path)
        assert printed.err.count("the last step of 2 episodes") == printed.err.count("minari_id") == 1
        assert json.loads((path / "data/metadata.json").read_text())["dataset_id"] == f"{path.name}-v0"


def test_a_changed_string_is_named(client, name, tmp_path):
    dataset = client.create(name, **file_f(), extras={"note": ["a\0b"] * 8})
    with pytest.warns(ExportWarning):
        path = dataset.dump(tmp_path / "out-v0", "minari", lossy=True)
    assert "NUL characters in 'note'" in path.warnings[-1]["message"]


@pytest.mark.parametrize("count", [1, 9])
def test_names_stay_text_in_a_header_of_bounded_size(server, client, name, tmp_path, count):
    keys = [f"{i}\r\nX-Other: {'語' * 60}" for i in range(count)]
    arrays = file_f(**dict.fromkeys(["語" * 60], np.ones(8)))
    client.upload(name, write_hdf5(tmp_path / "f", arrays, dict.fromkeys(keys, 1)))
    reply = server.http("GET", f"/v1/datasets/{name}/export?format=pantheonrl&lossy=true")
    text = reply.headers["x-replayserve-warnings"]
    assert text.isascii() and text.isprintable() and len(text) <= 3000 and "x-other" not in reply.headers
    assert repr(keys[0]) in json.loads(text)[-1]["message"]
