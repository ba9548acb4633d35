import asyncio
import gc
import socket
import struct
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from onceper.testing import Mailbox, Receiver, Reply


def start(receiver, key="k", method="POST", path="/", body=b"{}"):
    connection = HTTPConnection(urlsplit(receiver.url).netloc, timeout=10)
    connection.request(method, path, body, {"Idempotency-Key": key})
    return closing(connection)


def status(receiver, *args, **options):
    with start(receiver, *args, **options) as connection:
        return connection.getresponse().status


def test_it_answers_in_turn_and_acts_only_on_success():
    with Receiver(429, 500) as receiver:
        assert [status(receiver) for _ in range(4)] == [429, 500, 200, 200]
    assert receiver.effects == {"k": 2}


@pytest.mark.parametrize("body", [b'{"a": 1}', [b'{"a"', b": 1}"]], ids=["whole", "chunked"])
def test_it_records_what_it_got(body):
    with Receiver() as receiver:
        status(receiver, "order-1", "PUT", "/a?b=%2F", body)
    [got] = receiver.requests
    assert (got.method, got.path, got.json, got.key) == ("PUT", "/a?b=%2F", {"a": 1}, "order-1")
    assert got.headers["IDEMPOTENCY-key"] == "order-1"


def test_a_script_chooses_the_reply_and_whether_it_acts():
    replies = {"crash": Reply(500, headers={"Retry-After": 3}, body="é", acts=True), "lie": Reply(acts=False)}
    with Receiver(script=lambda got: replies.get(got.key, 201)) as receiver, start(receiver, "crash") as connection:
        reply = connection.getresponse()
        assert (reply.status, reply.headers["Retry-After"], reply.read()) == (500, "3", "é".encode())
        assert (status(receiver, "lie"), status(receiver, "other")) == (200, 201)
    assert receiver.effects == {"crash": 1, "other": 1}


def test_a_scripts_error_reaches_the_test():
    with pytest.raises(KeyError, match="missing"), Receiver(script=lambda got: got.json["missing"]) as receiver:
        assert status(receiver) == 500


def test_one_that_dedupes_acts_once_for_each_key():
    with Receiver(500, dedupes=True) as receiver:
        assert [status(receiver, key) for key in "aaab"] == [500, 200, 200, 200]
    assert receiver.effects == {"a": 1, "b": 1}


def test_a_lookup_tells_what_happened_and_is_not_recorded():
    key = "a+b&c=%20"
    with Receiver() as receiver:
        lookup = {"method": "GET", "path": receiver.lookup_url(key).removeprefix(receiver.url), "body": None}
        assert (status(receiver, **lookup), receiver.happened(key)) == (404, False)
        status(receiver, key)
        assert (status(receiver, **lookup), receiver.happened(key)) == (200, True)
    assert len(receiver.requests) == 1


def test_it_can_act_and_then_hang_up():
    with Receiver(Reply(disconnect=True)) as receiver, pytest.raises(ConnectionError):
        status(receiver)
    assert receiver.happened("k")


def test_a_delay_holds_back_the_reply():
    with Receiver(Reply(delay=0.05)) as receiver:
        began = time.monotonic()
        status(receiver)
        assert time.monotonic() - began >= 0.05


def test_hundreds_act_and_are_held_until_the_event_is_set():
    hold = threading.Event()
    with Receiver(script=lambda _: Reply(hold=hold)) as receiver, ExitStack() as stack:
        connections = [stack.enter_context(start(receiver, str(n))) for n in range(300)]
        receiver.wait_for(300)
        assert receiver.effects.total() == 300
        connections[0].sock.setblocking(False)
        with pytest.raises(BlockingIOError):
            connections[0].sock.recv(1)
        connections[0].sock.settimeout(10)
        hold.set()
        assert {connection.getresponse().status for connection in connections} == {200}


def test_a_request_is_recorded_though_its_client_has_gone():
    with Receiver() as receiver:
        for n in range(50):
            with start(receiver, str(n)):
                pass
        assert len({got.key for got in receiver.wait_for(50)}) == 50


def test_closing_drops_requests_that_are_still_waiting():
    receiver = Receiver(Reply(hold=threading.Event()), Reply(delay=3600))
    with start(receiver) as held, start(receiver) as delayed:
        receiver.wait_for(2)
        receiver.close()
        for connection in (held, delayed):
            with pytest.raises(ConnectionError):
                connection.getresponse()


def test_closing_drops_a_connection_that_was_only_just_made():
    for _ in range(30):
        with Receiver() as receiver:
            client = socket.create_connection(("127.0.0.1", urlsplit(receiver.url).port), timeout=10)
        with client, suppress(ConnectionResetError):
            assert client.recv(1) == b""


@pytest.mark.parametrize("kind", [Receiver, Mailbox])
def test_a_client_that_resets_its_connection_leaves_nothing_in_the_log(kind, monkeypatch, caplog):
    # This finalizer hides an unread error, but only if the collector happens to call it before the future's own.
    monkeypatch.delattr(asyncio.StreamReaderProtocol, "__del__")
    with kind() as server:
        for _ in range(3):  # By the time that one client has its answer, the reset of the one before has been seen.
            with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=10) as client:
                client.sendall(b"GET / HTTP/1.1\r\n\r\n")
                assert client.recv(1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    gc.collect()
    assert [record.message for record in caplog.records if "ConnectionResetError" in record.message] == []


def test_waiting_in_vain_says_how_many_arrived():
    with Receiver() as receiver, pytest.raises(TimeoutError, match="0 of 2"):
        receiver.wait_for(2, timeout=0.01)
