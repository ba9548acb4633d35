import asyncio
import base64
import functools
import socket
import threading
import time
from contextlib import asynccontextmanager, closing, suppress

import pytest
from standardwebhooks import Webhook

from onceper.delivery import sender as sender_module
from onceper.delivery.addresses import Allowed
from onceper.delivery.request import Request
from onceper.delivery.sender import Sender
from onceper.model.client_errors import judge_status
from onceper.model.outcome import Cause, Result
from onceper.testing import Receiver, Reply

LOOPBACK = Allowed.parse(False).with_loopback()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
ENDLESS = b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n"


def on_a_loop(test):
    """Run an async test, giving it a `send` that has one sender behind it."""

    async def main(**arguments):
        sender = Sender()

        async def send(url, *, seconds=20, allowed=LOOPBACK, retry_on=(), may_start=lambda: True, **options):
            result = await sender.send(
                Request(url, **options),
                key="a.b:1",
                deadline=time.monotonic() + seconds,
                allowed=allowed,
                retry_on=frozenset(retry_on),
                may_start=may_start,
            )
            assert "hunter2" not in repr(result)
            return result

        try:
            await test(send, **arguments)
        finally:
            await sender.close()

    @functools.wraps(functools.partial(test, None), assigned=())
    def run(**arguments):
        asyncio.run(main(**arguments))

    return run


class RawServer:
    """Answers each request with fixed bytes, which need not be HTTP, and keeps the connection open."""

    def __init__(self, reply):
        self.reply, self.got, self.connections = reply, b"", 0
        self.writers = []
        self.heard, self.hung_up = asyncio.Event(), asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        self.writers.append(writer)
        with suppress(ConnectionError, asyncio.CancelledError):
            while data := await reader.read(65536):
                self.got += data
                writer.write(self.reply)
                self.heard.set()
        writer.close()
        self.hung_up.set()


@asynccontextmanager
async def raw_server(reply=b""):
    raw = RawServer(reply)
    server = await asyncio.start_server(raw.serve, "127.0.0.1", 0)
    raw.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/hunter2"
    try:
        yield raw
    finally:
        server.close()
        for writer in raw.writers:
            writer.close()


@pytest.mark.parametrize(
    ("verdict", "statuses"),
    [
        (Cause.OK, [200, 202, 204, 299]),
        (Cause.RETRY, [408, 425, 429]),
        (Cause.DOUBT, [302, 303, 500, 502, 503, 504, 599]),
        (Cause.PERMANENT, [301, 304, 307, 308, 400, 401, 404, 409, 410, 422]),
    ],
)
def test_each_status_has_its_verdict(verdict, statuses):
    assert {judge_status(status, False, frozenset()) for status in statuses} == {verdict}


def test_retry_after_clears_the_doubt_of_a_503_alone():
    assert judge_status(503, True, frozenset()) is Cause.RETRY
    assert judge_status(500, True, frozenset()) is Cause.DOUBT


def test_retry_on_overrides_everything_but_success():
    listed = frozenset({200, 404, 500})
    assert [judge_status(status, False, listed) for status in (200, 404, 500)] == [
        Cause.OK,
        Cause.RETRY,
        Cause.RETRY,
    ]


@on_a_loop
async def test_a_request_arrives_as_it_was_built_with_its_key_and_signature(send):
    secret = "whsec_" + base64.b64encode(b"s" * 32).decode()
    path = "/a/../b%2Fc?sig=x%2Fy%3d+z"
    with Receiver() as receiver:
        result = await send(receiver.url + path, json={"a": "é"}, headers={"Token": "t"}, secret=secret)
    [got] = receiver.requests
    assert result == Result(Cause.OK, host=receiver.url.removeprefix("http://"))
    assert (got.method, got.path, got.key, got.headers["Token"]) == ("POST", path, "a.b:1", "t")
    assert got.headers["Content-Type"] == "application/json"
    assert Webhook(secret).verify(got.body, dict(got.headers)) == {"a": "é"}


@on_a_loop
async def test_a_large_body_arrives_whole(send):
    body = bytes(range(256)) * 20_000
    with Receiver() as receiver:
        assert (await send(receiver.url, body=body)).cause is Cause.OK
    assert receiver.requests[0].body == body


@pytest.mark.parametrize(
    ("reply", "verdict", "after"),
    [
        (Reply(429, headers={"Retry-After": 7}), Cause.RETRY, 7),
        (Reply(503, headers={"Retry-After": 0}), Cause.RETRY, 0),
        (Reply(503, headers={"Retry-After": "hunter2"}), Cause.DOUBT, None),
        (Reply(400, body="hunter2"), Cause.PERMANENT, None),
        (Reply(404), Cause.RETRY, None),
        (Reply(303, headers={"Location": "/hunter2"}), Cause.DOUBT, None),
        (Reply(307, headers={"Location": "/hunter2"}), Cause.PERMANENT, None),
    ],
)
@on_a_loop
async def test_the_first_reply_is_the_result(send, reply, verdict, after):
    with Receiver(reply) as receiver:
        result = await send(receiver.url, retry_on=[404])
    assert (result.cause, result.error_class, result.after) == (verdict, f"http_{reply.status}", after)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["new connection", "pooled connection"])
@on_a_loop
async def test_a_broken_connection_is_in_doubt_and_nothing_is_sent_twice(send, method, earlier):
    with Receiver(*[200] * earlier, Reply(disconnect=True)) as receiver:
        for _ in range(earlier + 1):
            result = await send(receiver.url + "/hunter2", method=method)
    assert result[:2] == (Cause.DOUBT, "disconnect")
    assert len(receiver.requests) == earlier + 1


@on_a_loop
async def test_no_reply_by_the_deadline_is_in_doubt(send):
    with Receiver(Reply(hold=threading.Event())) as receiver:
        assert (await send(receiver.url, seconds=0.5))[:2] == (Cause.DOUBT, "timeout")
        assert len(receiver.wait_for(1)) == 1


@on_a_loop
async def test_a_reply_that_is_not_http_is_in_doubt(send):
    async with raw_server(b"hunter2\r\n\r\n") as server:
        assert (await send(server.url))[:2] == (Cause.DOUBT, "disconnect")


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Encoding: gzip\r\nContent-Length: 3\r\n\r\nbad",
        b"Content-Encoding: br\r\nContent-Length: 3\r\n\r\nbad",
        b"Policy: " + b"x" * 20_000 + b"\r\nContent-Length: 0\r\n\r\n",
        b"Set-Cookie: a,b=hunter2; \xff\r\nContent-Length: 0\r\n\r\n",
    ],
    ids=["gzip", "brotli", "long header", "bad cookie"],
)
@on_a_loop
async def test_once_there_is_a_status_it_alone_decides(send, rest, caplog):
    async with raw_server(b"HTTP/1.1 200 OK\r\n" + rest) as server:
        assert (await send(server.url)).cause is Cause.OK
    assert not caplog.records


@pytest.mark.parametrize(
    ("reply", "cause", "after"),
    [
        (b"200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n", Cause.OK, None),
        (b"200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok", Cause.OK, None),
        (b"204 No Content\r\nContent-Length: 2\r\n\r\nok", Cause.OK, None),
        (b"200 OK\r\nContent-Length: 2\r\n\r\nok, and more", Cause.OK, None),
        (b"103 Early\r\nLink: x\r\n\r\nHTTP/1.1 200 OK\r\nbad header\r\n\r\n", Cause.OK, None),
        (b"503 Busy\r\nRetry-After: 299.5\r\nContent-Length: 0\r\n\r\nmore", Cause.RETRY, 300),
        (b"100 Continue\r\n\r\nHTTP/1.1 2000 OK\r\n\r\n", Cause.DOUBT, None),
        (b"600 Odd\r\nContent-Length: 0\r\n\r\n", Cause.DOUBT, None),
    ],
    ids=["length and chunks", "two lengths", "204", "over its length", "interim", "503", "no status", "600"],
)
@on_a_loop
async def test_an_untidy_reply_is_judged_by_its_status_line(send, reply, cause, after):
    async with raw_server(b"HTTP/1.1 " + reply) as server:
        results = [await send(server.url) for _ in range(2)]
    assert [(result.cause, result.after) for result in results] == [(cause, after)] * 2


@on_a_loop
async def test_a_204_that_promises_a_body_spoils_no_later_request(send):
    async with raw_server(b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n") as server:
        assert [(await send(server.url)).cause for _ in range(3)] == [Cause.OK] * 3
    assert server.connections == 3


@pytest.mark.parametrize("announced", [False, True])
@on_a_loop
async def test_reuse_stops_once_a_receiver_has_closed_a_connection_without_notice(send, monkeypatch, announced):
    monkeypatch.setattr(sender_module, "KEEP_ALIVE", 3600)
    async with raw_server(OK.replace(b"\r\n", b"\r\nConnection: close\r\n", announced)) as server:
        await send(server.url)
        if not announced:
            server.writers[0].write_eof()
        await server.hung_up.wait()
        server.reply = OK
        assert [(await send(server.url)).cause for _ in range(3)] == [Cause.OK] * 3
    assert server.connections == (2 if announced else 4)


@on_a_loop
async def test_reuse_stops_once_a_request_has_met_a_closing_connection(send, monkeypatch):
    monkeypatch.setattr(sender_module, "KEEP_ALIVE", 3600)

    async def answer_once(reader, writer):
        with closing(writer), suppress(asyncio.CancelledError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(OK)
            await reader.read(1)

    async with await asyncio.start_server(answer_once, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert [(await send(url)).cause for _ in range(6)] == [Cause.OK, Cause.DOUBT, *[Cause.OK] * 4]


@pytest.mark.parametrize("body", [b"", b"x" * 1_000_000], ids=["stalled", "huge"])
@on_a_loop
async def test_an_endless_reply_is_dropped_long_before_the_deadline(send, body):
    async with raw_server(ENDLESS + body) as server:
        sending = asyncio.create_task(send(server.url, seconds=3600))
        await asyncio.wait_for(server.hung_up.wait(), 20)
        assert (await sending).cause is Cause.OK


@on_a_loop
async def test_a_refused_connection_is_safe_to_retry(send):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = await send(f"http://127.0.0.1:{unheard.getsockname()[1]}/hunter2")
    assert result[:3] == (Cause.UNREACHABLE, "connect", "no connection was made: Connection refused")


@pytest.mark.parametrize("reply", [b"", OK], ids=["stalled", "not TLS"])
@on_a_loop
async def test_a_failed_handshake_is_safe_to_retry(send, reply):
    async with raw_server(reply) as server:
        assert (await send(server.url.replace("http:", "https:"), seconds=0.5))[:2] == (Cause.UNREACHABLE, "connect")


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "[::ffff:127.0.0.1]"]
)
@on_a_loop
async def test_a_private_address_is_blocked_however_it_is_spelled(send, host):
    async with raw_server(OK) as server:
        result = await send(server.url.replace("127.0.0.1", host), allowed=Allowed.parse(False))
    assert result[:2] == (Cause.PERMANENT, "blocked")
    assert "allow_private" in result.detail
    assert server.connections == 0


@on_a_loop
async def test_a_name_with_a_refused_and_a_permitted_address_uses_the_permitted_one(send, monkeypatch):
    def resolve(host, port, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, port)) for ip in ("127.0.0.2", "127.0.0.1")]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    allowed = Allowed.parse("127.0.0.1")
    with Receiver() as receiver, socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert (await send(receiver.url.replace("127.0.0.1", "localhost"), allowed=allowed)).cause is Cause.OK
        assert (await send(f"http://localhost:{unheard.getsockname()[1]}", allowed=allowed)).error_class == "connect"


@on_a_loop
async def test_a_connection_is_used_again_but_never_under_a_stricter_rule(send, monkeypatch):
    monkeypatch.setattr(sender_module, "KEEP_ALIVE", 3600)
    async with raw_server(OK) as server:
        assert [(await send(server.url)).cause for _ in range(3)] == [Cause.OK] * 3
        assert (await send(server.url, allowed=Allowed.parse(False))).error_class == "blocked"
    assert server.connections == 1


@on_a_loop
async def test_an_idle_connection_is_dropped_before_common_servers_would_close_it(send):
    async with raw_server(OK) as server:
        await send(server.url)
        await asyncio.wait_for(server.hung_up.wait(), 10)  # aiohttp's own default is 15 s
    assert server.connections == 1


@on_a_loop
async def test_no_cookie_is_kept(send):
    with Receiver(Reply(headers={"Set-Cookie": "customer=1"})) as receiver:
        for _ in range(2):
            await send(receiver.url.replace("127.0.0.1", "localhost"), allowed=Allowed.parse("127.0.0.1"))
    assert "Cookie" not in receiver.requests[1].headers


@pytest.mark.parametrize("options", [{"seconds": 0}, {"may_start": lambda: False}])
@on_a_loop
async def test_a_send_that_is_already_too_late_is_unstarted(send, options):
    async with raw_server(OK) as server:
        assert (await send(server.url, **options))[:2] == (Cause.UNSTARTED, None)
    assert server.connections == 0


@pytest.mark.parametrize(("body", "checks_passed"), [(None, 1), ("x", 1), ("x", 2)])
@on_a_loop
async def test_no_byte_leaves_when_the_right_to_send_ends_after_connecting(send, body, checks_passed):
    answers = iter([True] * checks_passed)
    async with raw_server(OK) as server:
        result = await send(server.url, method="PUT", body=body, may_start=lambda: next(answers, False))
        await server.hung_up.wait()
    assert result[:2] == (Cause.UNSTARTED, None)
    assert (server.got, server.connections) == (b"", 1)


@pytest.mark.parametrize(("scheme", "verdict"), [("https:", Cause.UNSTARTED), ("http:", Cause.STOPPED)])
@on_a_loop
async def test_cancelling_tells_a_handshake_from_a_request_that_left(send, scheme, verdict):
    async with raw_server() as server:
        sending = asyncio.create_task(send(server.url.replace("http:", scheme)))
        await server.heard.wait()
        sending.cancel()
        assert (await sending)[:2] == (verdict, None)
        assert not sending.cancelling()


@on_a_loop
async def test_cancelling_after_the_status_keeps_its_result(send, monkeypatch):
    discard = sender_module._discard_body

    async def cancel_then_discard(response):
        asyncio.current_task().cancel()
        await discard(response)

    monkeypatch.setattr(sender_module, "_discard_body", cancel_then_discard)
    async with raw_server(ENDLESS) as server:
        assert (await asyncio.create_task(send(server.url))).cause is Cause.OK


@pytest.mark.parametrize("turns", range(1, 16))
@on_a_loop
async def test_whenever_it_is_cancelled_unstarted_means_that_nothing_left(send, turns):
    async with raw_server() as server:
        sending = asyncio.create_task(send(server.url, body="x"))
        for _ in range(turns):
            await asyncio.sleep(0)
        sending.cancel()
        verdict = (await sending).cause
        server.reply = OK
        await send(server.url, method="GET")  # by its reply, the server has read whatever came before
    assert verdict is Cause.STOPPED or (verdict is Cause.UNSTARTED and b"POST" not in server.got)


@on_a_loop
async def test_hundreds_are_in_flight_at_once(send):
    hold = threading.Event()
    with Receiver(script=lambda _: Reply(hold=hold)) as receiver:
        sending = asyncio.gather(*(send(receiver.url, json=n) for n in range(200)))
        await asyncio.to_thread(receiver.wait_for, 200)
        hold.set()
        assert {result.cause for result in await sending} == {Cause.OK}
    assert sorted(got.json for got in receiver.requests) == list(range(200))
