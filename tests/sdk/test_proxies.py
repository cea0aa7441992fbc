"""What HTTP lets a proxy do is handled or clearly named, on both kinds of connection."""

import time
from email.utils import formatdate

import pytest

import oracle
import replayserve
from replayserve._arrays.blocks import take_block
from sdk.gateway import Exchange, Gateway, answering, encoded, head, reply

STYLES = ["chunked", "close", "zstd", "zstd unsized", "two zstd", "zstd unsized chunked", "zstd close"]
PAGE = b"<html><body><h1>Please log in</h1></body></html>"


@pytest.mark.parametrize("style", STYLES)
def test_a_body_is_read_however_it_is_framed(gateway, reader, style):
    gateway.usual = lambda exchange: exchange.relay(style)
    read = reader(gateway.client())
    read()
    read()
    assert len(gateway.seen) == 3  # nothing had to be retried


@pytest.mark.parametrize("style", STYLES)
def test_a_body_ends_in_the_memory_that_was_allocated_last(gateway, style):
    gateway.usual = lambda exchange: exchange.relay(style)
    dataset, blocks = gateway.client().dataset("pendulum"), []

    def allocate(size):
        blocks.append(take_block(size))
        return blocks[-1]

    options = {"batch_size": 999, "seed": 0, "step": 0}
    found = dataset._post("sample", options, {"frequent": True, "allocate": allocate})
    assert found.body is blocks[-1]
    assert bytes(found.body) == gateway.seen[-1].forward().body


@pytest.mark.parametrize("style", ["plain", *STYLES])
def test_a_cut_off_body_is_fetched_again(gateway, reader, style):
    def cut(exchange):
        start, body = encoded(exchange.forward(), style)
        exchange.send(start + body[: len(body) // 2])
        exchange.close()

    gateway.script.extend([cut, Exchange.relay, cut])
    reader(gateway.client())()
    assert len(gateway.seen) == 4


@pytest.mark.parametrize("style", ["chunked", "close"])
def test_a_download_needs_no_content_length(gateway, client, tmp_path, name, style):
    gateway.usual = lambda exchange: exchange.relay(style)
    dataset = gateway.client().dataset("pendulum")
    again = client.upload(name, dataset.dump(tmp_path / "dump.h5"))
    oracle.assert_same(again.observations, dataset.observations)


@pytest.mark.parametrize("apart", [False, True])
def test_interim_replies_are_skipped(gateway, reader, apart):
    def hint(exchange):
        interim = head(103, {"Link": "</a.css>"}) + head(100, {}) + head(102, {})
        whole = interim + b"".join(encoded(exchange.forward(), "plain"))
        for byte in whole[:150] if apart else ():
            exchange.send(bytes([byte]))
            time.sleep(0.0005)
        exchange.send(whole[150:] if apart else whole)

    gateway.usual = hint
    read = reader(gateway.client())
    read()
    read()
    assert len(gateway.seen) == 3


@pytest.mark.parametrize("status", [408, 429, 502, 503, 504])
def test_a_passing_refusal_is_retried(gateway, reader, status):
    read = reader(gateway.client())
    gateway.script.extend([answering(status, PAGE)] * 2)
    read()
    assert len(gateway.seen) == 4


@pytest.mark.parametrize("form", ["seconds", "date", "date of another clock"])
def test_no_retry_comes_before_retry_after(gateway, reader, form):
    read, times = reader(gateway.client()), []

    def refuse(exchange):
        times.append(time.time())
        fields = {
            "seconds": {"Retry-After": 1},
            "date": {"Retry-After": formatdate(times[0] + 2, usegmt=True)},
            "date of another clock": {"Date": formatdate(9, usegmt=True), "Retry-After": formatdate(10)},
        }
        answering(429, fields=fields[form])(exchange)

    gateway.script.extend([refuse, lambda exchange: (times.append(time.time()), exchange.relay())])
    read()
    assert times[1] - times[0] >= 1


def test_a_lasting_429_is_overloaded(gateway, reader):
    patient, hasty = reader(gateway.client()), reader(gateway.client(timeout=1))
    gateway.usual = answering(429, fields={"Retry-After": "soon"})
    with pytest.raises(replayserve.Overloaded, match="HTTP 429"):
        hasty()
    gateway.usual = answering(429, fields={"Retry-After": 7200})
    with pytest.raises(replayserve.Overloaded, match="a retry in 7200 s") as caught:
        patient()
    assert caught.value.status == 429


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(200, PAGE, {"Content-Type": "text/html"}), "web page .*Please log in"),
        (reply(200, b"garbage"), "garbage.*is it a replayserve server"),
        (reply(200, b"[1]"), "is it a replayserve server"),
        (reply(200), "is it a replayserve server"),
        (reply(200, b"x", {"Content-Encoding": "gzip"}), "Content-Encoding 'gzip'"),
        (reply(200, b"garbage" * 9, {"Content-Encoding": "zstd"}), "not valid zstd"),
        (reply(403, PAGE), "HTTP 403 .*proxy.*Please log in"),
        (reply(400, b'{"code": [], "detail": "x"}'), "HTTP 400"),
        (reply(302), "HTTP 302"),
        (head(200, {"Content-Length": 10**17}), "claims to have"),
        (head(200, {"Transfer-Encoding": "chunked"}) + b"xyz\r\n", "has the size b'xyz'|malformed"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "SSH-2.0.*not HTTP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_strange_answer_is_named(gateway, reader, answer, cause):
    read = reader(gateway.client(timeout=1))
    gateway.usual = lambda exchange: (exchange.body(), exchange.send(answer))
    with pytest.raises(replayserve.Error, match=cause):
        read()


def test_another_services_success_is_not_taken_for_the_servers(gateway, name, tmp_path):
    client = gateway.client()
    dataset, buffer = client.dataset("pendulum"), client.create_buffer(name, 4, alpha=1.0)
    gateway.usual = answering(200, b'{"status": "ok"}')
    for call in (
        client.datasets,
        lambda: client.dataset("a"),
        buffer.size,
        lambda: buffer.update_priorities([0], [1]),
    ):
        with pytest.raises(replayserve.Error, match="is it a replayserve server"):
            call()
    gateway.usual = answering(200, PAGE, {"Content-Type": "text/html; charset=utf-8"})
    for call in (buffer.reset, buffer.delete, lambda: dataset.dump(tmp_path / "dump.h5")):
        with pytest.raises(replayserve.Error, match="web page"):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("status", [307, 308])
def test_a_redirect_within_the_origin_keeps_the_token(gateway, reader, status):
    def move(exchange):
        if exchange.target.startswith("/Moved/"):
            exchange.relay(target=exchange.target.removeprefix("/Moved"))
        else:
            answering(status, fields={"Location": f"/Moved{exchange.target}"})(exchange)

    gateway.usual = move
    reader(gateway.client(token="secret"))()
    assert [exchange.headers["Authorization"] for exchange in gateway.seen] == ["Bearer secret"] * 4


def redirecting(status, url):
    def redirect(exchange):
        if not exchange.headers["Expect"]:
            exchange.body()
        exchange.send(reply(status, fields={"Location": url + exchange.target, "Connection": "close"}))
        exchange.close()

    return redirect


def test_a_redirect_to_another_origin_drops_the_token(server, gateway, reader):
    with Gateway(server) as other:
        gateway.usual = redirecting(307, other.url)
        read = reader(gateway.client(token="secret"))
        read()
        assert [exchange.headers["Authorization"] for exchange in other.seen] == [None, None]
        assert {f"http://{exchange.headers['Host']}" for exchange in other.seen} == {other.url}
        other.usual = answering(401)
        with pytest.raises(replayserve.Unauthorized, match=f"redirects to {other.url}"):
            read()


def test_a_large_body_follows_a_redirect(server, gateway, sender):
    gateway.usual = redirecting(308, server.url)
    sender(gateway.client())()


@pytest.mark.parametrize("status", [301, 302, 303])
def test_other_redirects_are_followed_only_by_reads(server, gateway, status):
    gateway.usual = redirecting(status, server.url)
    dataset = gateway.client().dataset("pendulum")
    assert len(dataset.view(episodes=[0] * 5000)) == len(
        server.client().dataset("pendulum").view(episodes=[0] * 5000)
    )
    for call in (lambda: dataset.sample(1), lambda: dataset.copy("never")):
        with pytest.raises(replayserve.Error, match=f"redirects to '{server.url}.*only 307 and 308"):
            call()


def test_an_unsafe_or_endless_redirect_is_refused(gateway, tls_gateway, certificate, reader):
    read = reader(tls_gateway.client(verify=certificate, token="secret"))
    read()
    for url, cause in [
        (gateway.url, "would leave TLS"),
        (tls_gateway.url, "more than 5 times"),
        (tls_gateway.url.replace("//", "//user:hunter2@"), "without credentials"),
        ("ftp://127.0.0.1", "not an http or https URL"),
    ]:
        tls_gateway.usual = redirecting(307, url)
        with pytest.raises(replayserve.Error, match=cause) as caught:
            read()
        assert "hunter2" not in str(caught.value)
    assert not gateway.seen


@pytest.fixture(params=["gateway", "tls_gateway"])
def any_gateway(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("interim", [b"", head(103, {})], ids=["silence", "103"])
def test_a_proxy_that_ignores_expect_gets_the_body(any_gateway, certificate, sender, interim):
    send = sender(any_gateway.client(verify=certificate))
    any_gateway.usual = lambda exchange: (
        exchange.send(interim),
        exchange.body(invite=False),
        exchange.relay(),
    )
    send()
    assert any_gateway.seen[-1].headers["Expect"] == "100-continue"


def test_a_proxy_that_refuses_expect_is_asked_without_it(gateway, sender):
    send = sender(gateway.client())
    gateway.script.append(lambda exchange: (exchange.send(reply(417)), exchange.close()))
    send()
    assert gateway.seen[-1].headers["Expect"] is None


@pytest.mark.parametrize("then", [Exchange.close, Exchange.stall, Exchange.body])
@pytest.mark.parametrize("invited", [False, True])
def test_a_refusal_before_the_end_of_a_large_body_is_reported(
    any_gateway, certificate, sender, invited, then
):
    client = any_gateway.client(verify=certificate, timeout=6)
    send = sender(client)

    def refuse(exchange):
        if invited:
            exchange.send(head(100, {}))
            time.sleep(0.05)
        exchange.send(reply(413, b'{"code": "too_large", "detail": "over the limit"}'))
        then(exchange)
        exchange.close()

    any_gateway.script.append(refuse)
    with pytest.raises(replayserve.TooLarge, match="over the limit"):
        send()
    send()  # the connection that was left in the middle of a body is not used again


def test_proxy_variables_are_not_used(server, gateway, reader, monkeypatch):
    for variable in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(variable, gateway.url)
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    with server.client() as direct:
        reader(direct)()
    assert not gateway.seen
