"""A client's arguments, its deletes, and its life across threads, pickles and forks."""

import multiprocessing
import pickle
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import replayserve
from formats.support import file_f
from sdk.gateway import Exchange, answering

PASSWORD = "hunter2"


@pytest.mark.parametrize(
    "form",
    [
        "http://user:{}@127.0.0.1:1",
        "http://:{}@127.0.0.1:1",
        "user:{}@127.0.0.1:1",
        "http://localhost:/{}@127.0.0.1:1",
        "https://user:{}/#?@127.0.0.1:1",
        "http://user:[{}@127.0.0.1:1",
        "ftp://user:{}@127.0.0.1",
    ],
)
def test_a_url_with_credentials_is_refused_without_showing_them(form):
    with pytest.raises(replayserve.InvalidRequest, match="give token=") as caught:
        replayserve.Client(form.format(PASSWORD))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"url": "http://127.0.0.1 :1"}, "not a server's URL"),
        ({"url": "http://127.0.0.1:port"}, "not a server's URL"),
        ({"url": "http://"}, "not a server's URL"),
        ({"url": 8000}, "url is a int"),
        ({"token": "a\r\nb: c"}, "control characters"),
        ({"token": b"a"}, "must be text"),
        ({"timeout": None}, "timeout is None"),
        ({"timeout": 0}, "timeout is 0"),
        ({"verify": None}, "verify is None"),
        ({"url": "https://127.0.0.1:1", "verify": "absent.pem"}, "absent.pem.*No such file"),
        ({"url": "https://127.0.0.1:1", "verify": __file__}, "not in PEM format"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(replayserve.InvalidRequest, match=cause):
        replayserve.Client(**arguments)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/my lab/ \n", "/my%20lab"),
        ("/my%20lab", "/my%20lab"),
        ("/données", "/donn%C3%A9es"),
        ("/@me", "/@me"),
    ],
)
def test_a_path_prefix_is_escaped_once(gateway, reader, given, sent):
    gateway.usual = lambda exchange: exchange.relay(target=exchange.target.removeprefix(sent))
    with replayserve.Client(f" {gateway.url}{given}") as client:
        reader(client)()
        assert client.url == gateway.url + sent
    assert [exchange.target.startswith(f"{sent}/v1/") for exchange in gateway.seen] == [True, True]


def test_a_token_need_not_be_ascii(serve, name):
    token = "pässwörd-密码-0123456789"
    with serve(REPLAYSERVE_TOKEN=token).client(token=token) as client:
        assert len(client.create(name, **file_f()).sample(3)) == 3


def test_an_untrusted_server_is_named_unless_verify_is_off(tls_gateway, reader):
    trusting = tls_gateway.client(verify=False)
    reader(trusting)()
    info = trusting.dataset("pendulum").info
    wary = replayserve.Dataset(tls_gateway.client()._transport, info)
    for call in (wary.compute_stats, lambda: wary.sample(1)):
        with pytest.raises(replayserve.Unreachable, match="not trusted"):
            call()


@pytest.fixture(params=["dataset", "buffer", "buffer's handle"])
def deletion(request, gateway, name):
    """Something that exists, as the function that deletes it and the one that opens it."""
    client = gateway.client()
    if request.param == "dataset":
        client.create(name, **file_f())
        return lambda: client.delete(name), lambda: client.dataset(name)
    buffer = client.create_buffer(name, 4)
    delete = (lambda: client.delete_buffer(name)) if request.param == "buffer" else buffer.delete
    return delete, lambda: client.buffer(name)


def losing_the_reply(exchange):
    exchange.forward()
    exchange.close()


@pytest.mark.parametrize("relayed", [0, 1])
def test_deleting_what_does_not_exist_is_not_found_after_a_dead_connection(gateway, deletion, relayed):
    delete, _ = deletion
    delete()
    gateway.script.extend([Exchange.relay] * relayed + [Exchange.close])
    with pytest.raises(replayserve.NotFound):
        delete()
    assert not gateway.script


@pytest.mark.parametrize(
    "look_up",
    [
        Exchange.relay,
        answering(422, b'{"code": "bad_file", "detail": "damaged"}'),
        answering(413, b'{"code": "too_large", "detail": "too large to restore"}'),
    ],
    ids=["sound", "damaged", "too large"],
)
def test_a_delete_whose_reply_was_lost_succeeds(gateway, deletion, look_up):
    delete, open_again = deletion
    gateway.script.extend([look_up, losing_the_reply])
    delete()
    assert [exchange.method for exchange in gateway.seen[-2:]] == ["DELETE", "DELETE"]
    with pytest.raises(replayserve.NotFound):
        open_again()


def test_what_a_server_hides_from_look_ups_can_be_deleted(gateway, deletion):
    delete, open_again = deletion
    gateway.script.append(answering(404, b'{"code": "not_found", "detail": "there is none"}'))
    delete()
    with pytest.raises(replayserve.NotFound):
        open_again()


def test_a_failed_look_up_does_not_make_a_404_pass_for_a_delete(gateway, deletion):
    delete, _ = deletion
    delete()
    gateway.script.extend([answering(500), Exchange.close])
    with pytest.raises(replayserve.NotFound):
        delete()


def test_a_proxys_404_does_not_pass_for_a_delete(gateway, deletion):
    gateway.script.extend([Exchange.relay, Exchange.close, answering(404)])
    with pytest.raises(replayserve.Error, match="HTTP 404"):
        deletion[0]()


def test_a_transport_pickled_by_the_release_loads(server):
    pickled = (
        b"creplayserve.transport\nTransport\n(V%b\nNF60.0\nI01\nNtR(dV_reached\nI01\nsb."
        % server.url.encode()
    )
    transport = pickle.loads(pickled)
    dataset = replayserve.Dataset(transport, transport.request_json("GET", "/v1/datasets/pendulum"))
    assert len(pickle.loads(pickle.dumps(dataset)).sample(3)) == 3
    transport.close()


def test_threads_and_a_fork_share_a_client(client, reader):
    read = reader(client)

    def read_in_threads():
        with ThreadPoolExecutor(4) as pool:
            for call in [pool.submit(read) for _ in range(40)]:
                call.result()

    read()
    child = multiprocessing.get_context("fork").Process(target=lambda: (read_in_threads(), client.close()))
    child.start()
    read_in_threads()
    child.join()
    read()
    assert child.exitcode == 0


def test_a_writer_made_directly_is_flushed_when_its_client_closes(client, name):
    buffer = client.create_buffer(name, 8)
    with replayserve.Client(client.url) as actor:
        writer = replayserve.Writer(
            buffer=actor.buffer(name), n_streams=1, stream=None, batch_size=8, flush_seconds=600, timeout=None
        )
        writer.add([0], 0, 1, terminals=True, next_observations=[1])
        assert len(buffer) == 0
    assert len(buffer) == 1


def test_a_writer_is_closed_in_a_forked_child(client, name):
    buffer = client.create_buffer(name, 8)
    step = {"observations": [0], "actions": 0, "rewards": 1, "terminals": True, "next_observations": [1]}

    def use(writer):
        for call in (writer.flush, lambda: writer.add(**step)):
            with pytest.raises(replayserve.Closed, match="belongs to the process"):
                call()
        writer.close()

    with buffer.writer(flush_seconds=600) as writer:
        writer.add(**step)
        child = multiprocessing.get_context("fork").Process(target=use, args=[writer], daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
    assert len(buffer) == 1


def test_only_the_infrequent_calls_load_urllib3(client, name):
    buffer = client.create_buffer(name, 8, alpha=1.0)
    buffer.extend(client.create(name, **file_f()))
    program = """
import pickle, sys, replayserve.connection
buffer, dataset = pickle.load(sys.stdin.buffer)
batch = buffer.sample(1)
buffer.add(batch.observations, batch.actions, [1], terminals=[1], next_observations=batch.observations)
buffer.update_priorities([0], [1])
next(dataset.batches(2))
print("urllib3" in sys.modules, len(buffer) and "urllib3" in sys.modules)
"""
    handles = pickle.dumps((client.buffer(name), client.dataset(name)))
    done = subprocess.run([sys.executable, "-c", program], input=handles, capture_output=True)
    assert done.stdout == b"False True\n", done.stderr
