"""Downloads from each kind of host, in this process."""

import base64
import os
import random
import re
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import replayserve
from harness import free_port
from replayserve import BadFile, InvalidRequest, Unreachable
from replayserve._storage import cache
from replayserve._urls import public_url, source_name, without_secrets
from replayserve_app.cli.local import convert
from replayserve_app.datasets.downloads import Downloads, cached
from replayserve_app.datasets.remote import buckets
from sources.hosts import contents

CHUNK = 1 << 16
OLD, NEW = (b"\0" + random.Random(seed).randbytes(8 * CHUNK - 1) for seed in (0, 1))


def fetch(source):
    with cached(source) as (path, _):
        return contents(path) if path.is_dir() else path.read_bytes()


def refusal(source, kind):
    with pytest.raises(kind) as raised:
        fetch(source)
    return "".join(traceback.format_exception(raised.value))


@pytest.fixture(params=["web", "hf", "s3", "gs"])
def folder(request, host):
    """A folder's URL on each kind of host, and a function that sets its files."""

    def publish(files):
        host.files = {f"bucket/set/{name}": content for name, content in files.items()}
        host.files["bucket/set-2/other"] = b"a neighbour whose name starts alike"
        host.repos["me/repo"] = {"main": {name.partition("/")[2]: data for name, data in host.files.items()}}

    roots = {"web": f"{host.url}/web/bucket", "hf": "hf://datasets/me/repo"}
    return roots.get(request.param, f"{request.param}://bucket") + "/set", publish


def test_only_what_has_changed_is_downloaded_again(folder, host, caplog):
    url, publish = folder
    files = {"a b.bin": OLD, "deep/er/b.bin": b"12345", "gone/c": b"6", "empty": b"", "z/.zarray": b"{}"}
    publish(files | {".gitattributes": b"hidden"})
    assert fetch(url) == files
    host.sent = 0
    assert fetch(url) == files
    del files["gone/c"]
    publish(files := files | {"deep/er/b.bin": b"54321", "gone": b"7"})
    assert (fetch(url), host.sent) == (files, 6)
    assert fetch(f"{url}/deep/er/b.bin") == b"54321"
    missing = refusal(f"{url}/nothing", BadFile)
    assert re.search(f"{url}/nothing cannot be downloaded: .*(there (is|are) no|404)", missing)
    assert len(cache.entries()) == 2

    host.status = 403
    assert fetch(url) == files
    assert f"Using the kept copy of {url}" in caplog.text


def test_a_cut_download_goes_on_where_it_stopped(folder, host, monkeypatch):
    url, publish = folder
    publish({"a": OLD})
    monkeypatch.setattr(buckets, "_BLOCK_BYTES", 2 * CHUNK)
    if url.startswith(("s3", "gs")):  # their libraries retry a cut block themselves, after a pause
        host.after_body = [lambda: None, lambda: setattr(host, "status", 403)]
    else:
        host.cuts, host.after_body = [2 * CHUNK], [lambda: setattr(host, "status", 403)]
    assert f"{url} cannot be downloaded" in refusal(url, (BadFile, Unreachable))
    host.status, host.sent = None, 0
    assert (fetch(url), host.sent) == ({"a": OLD}, 6 * CHUNK)


def test_a_file_that_changes_on_its_way_is_not_spliced(folder, host, monkeypatch):
    url, publish = folder
    publish({"a": OLD})
    monkeypatch.setattr(buckets, "_BLOCK_BYTES", 2 * CHUNK)
    host.cuts = [] if url.startswith(("s3", "gs")) else [2 * CHUNK]
    host.after_body = [lambda: publish({"a": NEW})]
    assert fetch(url) == {"a": NEW}


@pytest.mark.parametrize(
    ("lacks", "chunks_with_a_cut", "chunks_later"),
    [
        ("", 8, 0),
        ("ETag", 8, 0),
        ("Range", 10, 0),
        ("ETag Last-Modified", 10, 8),
    ],
)
def test_plain_web_servers(host, lacks, chunks_with_a_cut, chunks_later):
    host.files["a"], host.lacks, host.cuts = OLD, set(lacks.split()), [2 * CHUNK]
    url = f"{host.url}/moved/a"
    assert (fetch(url), host.sent) == (OLD, chunks_with_a_cut * CHUNK)
    assert (fetch(url), host.sent) == (OLD, (chunks_with_a_cut + chunks_later) * CHUNK)


def test_a_server_without_head_or_if_range(host):
    host.files["a"], host.lacks = OLD, {"HEAD", "If-Range"}
    # The file changes just after it was described for the second try.
    host.cuts, host.after_body = [None, 2 * CHUNK], [int, int, lambda: host.files.update(a=NEW)]
    assert fetch(f"{host.url}/web/a") == NEW


def test_a_cut_that_cannot_be_seen_is_not_kept_for_good(host):
    host.files["a"], host.lacks, host.cuts = OLD, {"Content-Length"}, [CHUNK]
    assert [fetch(f"{host.url}/web/a") for _ in range(2)] == [OLD[:CHUNK], OLD]


def test_a_failed_update_leaves_the_old_copy_whole(host):
    host.files["a"] = OLD
    fetch(url := f"{host.url}/web/a")
    host.files["a"], host.cuts = NEW, [CHUNK, 0, 0]
    assert "the connection was cut" in refusal(url, Unreachable)
    host.status = 503
    assert fetch(url) == OLD


def test_an_index_page_under_a_name_with_a_space_and_with_hidden_files(host):
    host.files = {"my runs/a": OLD, "my runs/.git/objects/b": b"1", "my runs/.htaccess": b"2"}
    assert fetch(f"{host.url}/web/my runs") == {"a": OLD}
    assert not [target for _, target, _ in host.requests if "/." in target]


def test_a_url_or_an_id_that_is_given_as_a_path_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadFile, match="give minari:D4RL/door/human-v2"):
        fetch("D4RL/door/human-v2")
    url = Path("http://me:secret@127.0.0.1/a.h5?sig=secret")
    with pytest.raises(BadFile, match=r"^http://127.0.0.1/a.h5 was given as a path"):
        replayserve.open(url)
    with pytest.raises(InvalidRequest, match=r"^http://127.0.0.1/a.h5 cannot be written"):
        convert("a.h5", url, "d4rl")


def test_a_web_page_is_not_taken_for_data(host):
    host.files["a.hdf5"] = b"<!DOCTYPE html><title>Sign in</title>"
    assert "a web page and not data" in refusal(url := f"{host.url}/web/a.hdf5", BadFile)
    host.lacks = {"Content-Type"}
    assert "a web page and not data" in refusal(url, BadFile)
    assert cache.entries() == []


def test_credentials_are_sent_but_never_shown_or_stored(host, tmp_path, caplog):
    host.files["a"] = OLD
    address, query = host.url.removeprefix("http://"), "id=1&X-Amz-Date={0}&X-Amz-Signature=secret{0}"
    url = f"http://me:secret%2F@{address}/web/a?{query}"
    assert fetch(url.format(1)) == fetch(url.format(2)) == OLD
    _, target, headers = host.requests[-1]
    assert (target, host.sent) == (f"/web/a?{query.format(2)}", len(OLD))
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret/').decode()}"

    host.status = 500
    fetch(url.format(3))
    # The URLs are in variables, since a traceback quotes the lines that it passes through.
    for source, kind, cause in [
        (url.replace("id=1", "id=2"), Unreachable, f"{host.url}/web/a cannot be downloaded: the server"),
        (url.replace(address, f"127.0.0.1:{free_port()}"), Unreachable, "Connection refused"),
        (url.replace("%2F", "/secret"), InvalidRequest, "percent-encoded"),
        (url.replace("http", "ftp"), InvalidRequest, "not a kind of source"),
        ("s3://key:secret/secret@bucket/a", InvalidRequest, "s3://bucket/a takes no user"),
    ]:
        assert cause in (shown := refusal(source, kind)) and "secret" not in shown.replace("_secrets", "")
    assert "kept copy" in caplog.text and "secret" not in caplog.text
    assert b"secret" not in repr(contents(tmp_path / "cache")).encode()


def test_a_librarys_message_loses_its_secrets():
    message = "Why? No 'https://me:secret@h/a?secret' with url: /b?secret (refused)"
    assert without_secrets(message) == "Why? No 'https://h/a' with url: /b (refused)"


def test_the_hubs_revisions_and_token(host):
    host.repos["me/repo"] = {"main": {"a": b"new"}, "v1.0": {"a": b"old"}}
    assert (fetch("hf://datasets/me/repo/"), fetch("hf://datasets/me/repo@v1.0/a")) == ({"a": b"new"}, b"old")
    tokens = {(target.split("/")[1], headers["Authorization"]) for _, target, headers in host.requests}
    assert tokens == {("hub", "Bearer hf_dummy"), ("web", None)}
    assert "revision not found" in refusal("hf://datasets/me/repo@v2", BadFile)
    assert "repository not found" in refusal("hf://datasets/me/other", BadFile)
    assert "hf://datasets/OWNER/NAME" in refusal("hf://datasets", BadFile)


def test_a_public_bucket_needs_no_credentials(host, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    host.files["bucket/a"] = b"data"
    assert fetch("s3://bucket/a") == b"data"
    assert "Authorization" not in host.requests[-1][2]


@pytest.mark.parametrize("name", ["../../../out", "/out", "a/../../out"])
def test_a_listed_name_cannot_leave_the_folder(host, tmp_path, name):
    host.files[f"bucket/set/{name}"] = b"data"
    assert "not a path inside the folder" in refusal("s3://bucket/set", BadFile)
    assert not list(tmp_path.rglob("out"))


def test_jobs_that_start_at_once_share_one_download(host):
    host.files["a"] = OLD
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fetch, [f"{host.url}/web/a"] * 4)) == {OLD}
    assert host.sent == len(OLD)


def test_a_copy_that_was_tampered_with_is_made_again(host):
    host.files["a"] = OLD
    with cached(url := f"{host.url}/web/a") as (path, _):
        path.write_bytes(b"short")
    assert fetch(url) == OLD


def test_downloads_are_listed_and_bounded_in_the_cache(host, monkeypatch):
    host.files |= {"a.h5": OLD, "b.h5": NEW, "large": OLD * 2}
    monkeypatch.setenv("REPLAYSERVE_CACHE_BYTES", str(12 * CHUNK))
    for name in host.files:
        assert fetch(f"{host.url}/web/{name}") == host.files[name]
    (entry,) = cache.entries()
    assert (entry.kind, *entry.describe()) == ("download", "b", f"{host.url}/web/b.h5")
    with cached(f"{host.url}/web/b.h5"):
        assert not entry.remove()
    assert entry.remove()


def test_a_store_that_cannot_be_written_gives_its_copy_unchecked(host, tmp_path):
    host.files |= {"a": OLD, "b": NEW}
    Downloads(tmp_path / "store").locate(f"{host.url}/web/a")
    host.files["a"], before = NEW, contents(tmp_path / "store")
    replica = Downloads(tmp_path / "store", Downloads(tmp_path / "spare"))
    assert [replica.locate(f"{host.url}/web/{name}")[0].read_bytes() for name in "ab"] == [OLD, NEW]
    assert contents(tmp_path / "store") == before


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert "needs s3fs, from replayserve's 'remote' extra" in refusal("s3://bucket/a", InvalidRequest)


def test_a_path_that_looks_like_an_id_stays_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "minari:a-v0").write_bytes(b"mine")
    assert fetch("minari:a-v0") == b"mine" and not os.path.exists("cache")


@pytest.mark.parametrize(
    ("source", "name", "shown"),
    [
        ("https://u:p@ss@h/My%20Run.v2.hdf5?a=b/c@d#e", "My-Run.v2", "https://h/My%20Run.v2.hdf5"),
        ("https://[::1]:80/a@b.npz", "a-b", None),
        ("hf://datasets/lerobot/pusht.new@v2.1", "pusht.new", None),
        ("hf://datasets/me/repo@refs/pr/1", "repo", None),
        ("hf://datasets/me/repo@v1/door/human-v2/data/", "human-v2", None),
        ("gs://bucket/bridge/0.1.0", "bridge", None),
        ("s3://my.bucket", "my.bucket", None),
        ("minari:D4RL/door/human-v2", "D4RL-door-human-v2", None),
    ],
)
def test_the_name_and_the_public_form_of_a_source(source, name, shown):
    assert (source_name(source), public_url(source)) == (name, shown or source)
