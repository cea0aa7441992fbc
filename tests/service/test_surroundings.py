"""Where a server is deployed: other file systems, working folders, schedulers and proxies."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
from email.utils import parsedate_to_datetime
from urllib.parse import urljoin

import psutil
import pytest

import replayserve
from formats.support import file_f, write_hdf5
from harness import environment, eventually
from replayserve_app.store import disk as files


def stored_columns(folder):
    return list(folder.rglob("0.bin"))


def test_deleting_and_overwriting_work_where_open_files_are_only_renamed(serve, tmp_path):
    """bindfs keeps a removed file under a hidden name while it is open, as NFS does."""
    real, mounted = tmp_path / "real", tmp_path / "mounted"
    for folder in (real, mounted):
        folder.mkdir()
    if (
        not shutil.which("bindfs")
        or subprocess.run(["bindfs", real, mounted], capture_output=True).returncode
    ):
        pytest.skip("this user cannot mount a FUSE file system")
    try:
        server = serve("--data-dir", mounted)
        client = server.client()
        for _ in range(2):
            client.create("d", **file_f()).sample(1)
            client.create("d", **file_f(rewards=-file_f()["rewards"]), overwrite=True).append(**file_f())
            assert client.dataset("d").rewards[0] == -1
            client.delete("d")
            client.create_buffer("b", 8).delete()
        eventually(lambda: [path.name for path in real.glob("[dsb]*/*")] == ["lock"])
        assert server.stop() == 0 and "Traceback" not in server.log
    finally:
        subprocess.run(["fusermount", "-uz", mounted], check=True)


def test_files_stay_until_no_server_has_them_mapped(serve):
    writer = serve()
    writer.client().create("d", **file_f())
    replica = serve("--data-dir", writer.store, "--read-only")
    replica.client().dataset("d").sample(1)
    process = psutil.Process(replica.process.pid)
    process.suspend()
    try:
        writer.client().delete("d")
        assert writer.restart().client().datasets() == [] and stored_columns(writer.store)
    finally:
        process.resume()
    eventually(lambda: not stored_columns(writer.store))


def test_python_files_in_the_working_folder_have_no_effect(tmp_path, monkeypatch):
    for module in ("random", "json", "types", "numpy"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('this is not the real module')")
    monkeypatch.chdir(tmp_path)
    with replayserve.local() as client:
        assert len(client.upload("f", write_hdf5(tmp_path / "f.h5", file_f()))) == 3


def test_a_parsers_last_words_are_logged(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif sys.argv[-1].endswith('job.json'): os.write(2, b'a missing library'); os._exit(9)"
    )
    server = serve(PYTHONPATH=os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]))
    with pytest.raises(replayserve.BadFile, match="crashed, and the server's log"):
        server.client().upload("f", write_hdf5(tmp_path / "f.h5", file_f()))
    assert "status 9: a missing library" in server.log


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_is_ended_leaves_nothing_of_its_private_server(tmp_path, how):
    script = "import replayserve\nwith replayserve.local(demo=True):\n    print(flush=True)\n    input()"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment(TMPDIR=str(tmp_path)),
    ) as job:
        job.stdout.readline()
        assert stored_columns(tmp_path)
        # A scheduler sends SIGTERM to every process of the job.
        for process in psutil.Process(job.pid).children() if how == signal.SIGTERM else ():
            process.terminate()
        job.send_signal(how)
    eventually(lambda: not list(tmp_path.iterdir()))


def test_the_api_reference_has_only_relative_addresses(server):
    page = server.http("GET", "/docs").body.decode()
    addresses = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", page)
    (base,) = server.http("GET", "/openapi.json").json["servers"]
    assert (
        len(addresses) == 4
        and urljoin("http://proxy/prefix/openapi.json", base["url"]) == "http://proxy/prefix/"
    )
    for address in addresses:
        behind_proxy = urljoin("http://proxy/prefix/docs", address)
        assert server.http("GET", behind_proxy.removeprefix("http://proxy/prefix")).status == 200


def test_probes_answer_head_and_every_reply_has_a_date(server):
    answers = [server.http("HEAD", path) for path in ("/healthz", "/readyz")]
    assert [(answer.status, answer.body) for answer in answers] == [(200, b"")] * 2
    answers += [server.http("POST", "/v1/datasets/pendulum/sample", {"batch_size": size}) for size in (0, 1)]
    assert all(parsedate_to_datetime(answer.headers["date"]) for answer in answers)


def test_where_the_system_has_a_full_sync_it_is_used(monkeypatch, tmp_path):
    """Only macOS has one, so this stands in for its call."""
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    files.replace_file(tmp_path / "manifest.json", b"{}")
    assert commands == [51, 51], "one for the file, and one for its folder"


@pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity"), reason="this system cannot restrict a process's cores"
)
def test_cores_are_counted_as_the_process_may_use_them():
    program = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from replayserve_app.runtime.threads import CORES; print(CORES)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
