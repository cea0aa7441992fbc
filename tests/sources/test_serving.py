"""Ids and URLs in `serve`, the config file, `inspect`, `convert`, `open` and `upload`."""

import json
import os

import psutil
import pytest
from typer.testing import CliRunner

import replayserve
from formats.support import file_f, load, write_hdf5
from replayserve import _opening
from replayserve._storage import cache
from replayserve_app.cli import app
from replayserve_app.datasets.sources import import_all
from replayserve_app.runtime.settings import load_settings
from robots.lerobot_files import write_lerobot
from sources.hosts import contents
from sources.support import serve_in, steps_by_name, write_minari

DOOR = "minari:D4RL/door/human-v2"


def test_minari_ids_are_looked_for_where_minari_would(host, tmp_path, monkeypatch):
    def steps():
        return steps_by_name(serve_in(tmp_path / "store", DOOR))

    write_minari(tmp_path / "hub/door/human-v2", 3)
    write_minari(tmp_path / "hub/pen/human-v2", 9)
    host.repos["farama-minari/D4RL"] = {"main": contents(tmp_path / "hub")}
    assert steps() == {"D4RL-door-human-v2": 3, "human-v2": 3}
    assert not any("pen" in target for _, target, _ in host.requests)
    both = serve_in(tmp_path / "store", "minari:D4RL/pen/human-v2", DOOR)
    assert steps_by_name(both) == {"D4RL-pen-human-v2": 9, "D4RL-door-human-v2": 3, "human-v2": 3}

    monkeypatch.setenv("MINARI_REMOTE", "gcp://bucket")
    host.add_folder("bucket/D4RL/door/human-v2", write_minari(tmp_path / "bucket", 4))
    assert steps()["human-v2"] == 4
    write_minari(tmp_path / "minari/D4RL/door/human-v2", 5)
    host.requests.clear()
    assert (steps()["human-v2"], host.requests) == (5, [])
    for bad in ("minari:D4RL/door/human", "minari:../minari/D4RL/door/human-v2", "minari:"):
        with pytest.raises(replayserve.InvalidRequest, match="not a Minari id"):
            serve_in(tmp_path / "store", bad)


def test_sources_in_arguments_and_the_config_file(host, f, tmp_path):
    host.files |= {"f.h5": f, "bucket/all/a.h5": f, "bucket/all/b/c.h5": f, "bucket/all/bad.h5": b"bad"}
    write_lerobot(tmp_path / "arm")
    host.repos["me/arm"] = {"main": contents(tmp_path / "arm")}
    url = f"{host.url}/web/f.h5?a=b"
    config = tmp_path / "serve.toml"
    config.write_text(
        f'paths = ["{url}", "named={url}", "s3://bucket/all", "hf://datasets/me/arm"]\n'
        f'[datasets.short]\npath = "{url}"\nmax_episode_steps = 2'
    )
    imported = import_all(load_settings({"data_dir": tmp_path / "store"}, config))
    assert list(imported) == ["f", "named", "a", "c", "arm", "short"]
    assert imported["f"] == imported["named"] != imported["short"]
    assert steps_by_name(imported)["arm"] == 9 + 14 + 5
    with pytest.raises(replayserve.InvalidRequest, match=r"^the name 'my data' must"):
        serve_in(tmp_path / "store", f"my data={url}")
    with pytest.raises(replayserve.BadFile, match=r"^s3://bucket/all/bad\.h5 is "):
        serve_in(tmp_path / "store", "s3://bucket/all/bad.h5")


def test_an_import_is_repeated_only_for_new_content(host, f, tmp_path):
    def manifest():
        return (serve_in(store, f"{host.url}/web/f.h5")["f"] / "manifest.json").read_text()

    store = tmp_path / "store"
    host.files["f.h5"], host.lacks, host.cuts = f, {"ETag", "Last-Modified"}, [100] * 3
    with pytest.raises(replayserve.Unreachable):
        manifest()
    assert not list(store.glob("imports/*"))
    first = manifest()
    assert manifest() == first
    host.files["f.h5"] = write_hdf5(tmp_path / "g.h5", file_f(rewards=file_f()["rewards"] + 1)).read_bytes()
    assert manifest() != first

    serve_in(store)
    (download,) = store.glob("downloads/*")
    os.utime(download, (0, 0))
    serve_in(store)
    assert not [*store.glob("downloads/*"), *store.glob("imports/*/manifest.json")]


def test_inspect_convert_cache_and_upload(host, f, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    host.files["f.h5"], url = f, f"{host.url}/web/f.h5?a=b"
    assert json.loads(run("inspect", url, "--json"))["name"] == "f"
    run("convert", url, tmp_path / "out.h5", "--to=d4rl")
    assert load(tmp_path / "out.h5").each("length") == load(tmp_path / ".f.h5").each("length")
    assert host.sent == len(f)
    assert "removed the download of f" in run("cache", "clear", "f")
    with pytest.raises(replayserve.InvalidRequest, match=r"f\.h5 is not a file.*replayserve convert"):
        run("upload", url, f"--url={host.url}")


def test_open_keeps_one_server_and_shows_no_secret(host, f, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(_opening, "_started", {})  # Other tests in this process may have opened sources.
    host.files["f.h5"] = f
    url = f"{host.url}/web/f.h5?sig=secret".replace("//", "//me:secret@")
    try:
        dataset = replayserve.open(url, gather="server")
        host.status = 503
        assert replayserve.open(url, gather="server").url == dataset.url
        ((server, _, _),) = _opening._started.values()
        shown = [capfd.readouterr().err, psutil.Process(server._process.pid).cmdline(), dataset.info]
        assert f"Using the kept copy of {host.url}/web/f.h5" in shown[0]
        assert "me:" not in repr(shown) and "=secret" not in repr([shown, contents(tmp_path / "cache")])
        assert {entry.describe() for entry in cache.entries()} == {("f", f"{host.url}/web/f.h5")}
    finally:
        while _opening._started:
            _opening._started.popitem()[1][0].stop()


def test_a_malformed_list_of_paths_shows_no_secret(tmp_path):
    (tmp_path / "serve.toml").write_text('paths = ["a.h5", ["http://me:secret@127.0.0.1/f.h5"]]')
    with pytest.raises(replayserve.BadFile, match="entry 2 of paths") as caught:
        load_settings({}, tmp_path / "serve.toml")
    assert "me:" not in str(caught.value)


def test_no_request_makes_a_server_fetch(server, host, f, name):
    host.files["f.h5"], url = f, f"{host.url}/web/f.h5"
    route = f"/v1/datasets/{name}"
    answers = [server.http("GET", f"/v1/datasets/{url}"), server.http("PUT", route, url.encode())]
    for key in ("path", "url", "source", "filename"):
        answers += [server.http("PUT", f"{route}?{key}={url}", b"x"), server.http("PUT", route, {key: url})]
    assert all(400 <= answer.status < 500 for answer in answers) and host.requests == []
