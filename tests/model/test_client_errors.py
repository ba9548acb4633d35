"""What the errors of real clients show, against real sockets on loopback."""

import asyncio
import concurrent.futures
import errno
import http.client
import smtplib
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from types import SimpleNamespace

import aiohttp
import aiohttp.web
import anyio
import asyncpg
import httpx
import psycopg
import pytest
import redis
import redis.asyncio
import requests
import sqlalchemy
import starlette.exceptions
import stripe
import tenacity
import trustme
import urllib3
import werkzeug.exceptions

from onceper.model.client_errors import Evidence, Shown, evidence, judge_status
from onceper.model.outcome import Cause
from onceper.testing import Receiver, Reply
from tests.clients import (
    ASYNC_CLIENTS,
    BREAK_OFF,
    CLIENTS,
    MAILERS,
    TLS,
    MailServer,
    SocketServer,
    full_port,
    message,
    refusing_port,
    silent_port,
)

SHORT = 0.05  # a timeout that is meant to pass, where a slow machine cannot change the step that it passes in
PATIENT = 10  # a timeout that is not meant to pass
LONGER_AND_LONGER = (SHORT, 0.3, 2, PATIENT)

NOTHING_KNOWN = Evidence(Shown.NOTHING_KNOWN, None)
NOTHING_LEFT = Evidence(Shown.NOTHING_LEFT, "connect")
TIMEOUT = Evidence(Shown.DOUBT, "timeout")
DISCONNECT = Evidence(Shown.DOUBT, "disconnect")

NEVER = threading.Event()
LATE = Reply(hold=NEVER)


def each(table, but=()):
    names = [name for name in table if name not in but]
    return pytest.mark.parametrize("call", [table[name] for name in names], ids=names)


each_client = each(CLIENTS)
each_client_that_follows_redirects = each(CLIENTS, but=["http.client"])
each_mailer = each(MAILERS)
post_and_get = pytest.mark.parametrize("method", ["POST", "GET"])


def raised(function, *arguments, **options):
    with pytest.raises(BaseException) as caught:
        function(*arguments, **options)
    return caught.value


def shown_by(function, *arguments, **options):
    return evidence(raised(function, *arguments, **options))


def shown_on_timeout(attempt, arrived):
    """Run `attempt(timeout)` with ever longer timeouts, until one passes at the step that the test is about."""
    for timeout in LONGER_AND_LONGER:
        error = raised(attempt, timeout)
        if arrived():
            return evidence(error)
    raise error


def shown_by_late_reply(attempt):
    """What `attempt(url, timeout)` shows when its request arrives and gets no answer."""
    with Receiver(script=lambda _: LATE) as receiver:
        return shown_on_timeout(lambda timeout: attempt(receiver.url, timeout), lambda: receiver.requests)


def shown_by_replies(call, method, *replies):
    with Receiver(*replies) as receiver:
        return shown_by(call, method, receiver.url, PATIENT)


def unless_get(method, expected):
    return NOTHING_KNOWN if method == "GET" else expected


def answering(reply):
    """A server that gives raw bytes for an answer, and then ends its side of the connection."""

    def serve(connection):
        connection.recv(65536)
        connection.sendall(reply)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(65536):
            pass

    return SocketServer(serve)


def caused(error, cause):
    error.__cause__ = cause
    return error


def error_with(name="SdkError", **attributes):
    error = type(name, (Exception,), {})()
    vars(error).update(attributes)
    return error


@pytest.fixture
def refused():
    with refusing_port() as port:
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture(scope="module")
def full():
    with full_port() as port:
        yield port


@pytest.fixture
def silent():
    with silent_port() as port:
        yield port


# Nothing left.


@each_client
@post_and_get
def test_a_refused_connection_shows_that_nothing_left(call, method, refused):
    assert shown_by(call, method, refused, PATIENT) == NOTHING_LEFT


@each_client
def test_an_unknown_host_shows_that_nothing_left(call, monkeypatch):
    def find_nothing(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", find_nothing)
    assert shown_by(call, "POST", "http://nowhere.invalid/", PATIENT) == NOTHING_LEFT


@each_client
def test_a_timeout_while_connecting_shows_that_nothing_left(call, full):
    assert shown_by(call, "POST", f"http://127.0.0.1:{full}/", SHORT) == NOTHING_LEFT


@each_client
def test_a_stalled_handshake_shows_that_nothing_left(call, silent):
    assert shown_by(call, "POST", f"https://127.0.0.1:{silent}/", SHORT) == NOTHING_LEFT


@each_client
@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 This is not TLS\r\n\r\n"], ids=["closed", "plain text"])
def test_a_broken_handshake_shows_that_nothing_left(call, reply):
    with answering(reply) as server:
        assert shown_by(call, "POST", f"https://127.0.0.1:{server.port}/", PATIENT) == NOTHING_LEFT


@each_client
def test_an_untrusted_certificate_shows_that_nothing_left(call):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with SocketServer(lambda connection: context.wrap_socket(connection, server_side=True).close()) as server:
        assert shown_by(call, "POST", f"https://127.0.0.1:{server.port}/", PATIENT) == NOTHING_LEFT


@each(CLIENTS, but=["http.client", "aiohttp"])
def test_a_proxy_that_refuses_a_tunnel_shows_that_nothing_left(call, silent, monkeypatch):
    with Receiver(502) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        assert shown_by(call, "POST", f"https://127.0.0.1:{silent}/", PATIENT) == NOTHING_LEFT
        assert [request.method for request in proxy.requests] == ["CONNECT"]


def test_the_status_of_a_proxy_that_refuses_aiohttp_a_tunnel_is_not_the_receivers(silent):
    async def post(proxy):
        async with aiohttp.ClientSession() as session:
            await session.post(f"https://127.0.0.1:{silent}/", proxy=proxy)

    with Receiver(502) as proxy:
        assert shown_by(asyncio.run, post(proxy.url)) == NOTHING_LEFT


# No answer.


@each_client
@post_and_get
def test_a_late_reply_is_doubt(call, method):
    assert shown_by_late_reply(lambda url, timeout: call(method, url, timeout)) == unless_get(method, TIMEOUT)


@each_client
@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "GET", "HEAD"])
def test_a_disconnect_is_doubt_unless_the_request_only_reads(call, method):
    gone = Reply(disconnect=True)  # It is given twice, because aiohttp repeats some methods by itself.
    assert shown_by_replies(call, method, gone, gone) == (NOTHING_KNOWN if method in ("GET", "HEAD") else DISCONNECT)


@each_client
@post_and_get
@pytest.mark.parametrize(
    "reply",
    [
        b"this is not HTTP\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n",
    ],
    ids=["unparsable", "short body", "missing chunk"],
)
def test_a_reply_that_cannot_be_read_is_doubt(call, method, reply):
    with answering(reply) as server:
        assert shown_by(call, method, f"http://127.0.0.1:{server.port}/", PATIENT) == unless_get(method, DISCONNECT)


@each(CLIENTS, but=["urllib", "http.client"])
@post_and_get
def test_a_body_that_cannot_be_unpacked_is_doubt(call, method):
    reply = Reply(headers={"Content-Encoding": "gzip"}, body="not gzip")
    assert shown_by_replies(call, method, reply) == unless_get(method, DISCONNECT)


async def aiohttp_json(method, url):
    async with aiohttp.ClientSession() as session, session.request(method, url) as response:
        await response.json()


@each(
    {
        "requests": lambda method, url, _: requests.request(method, url).json(),
        "httpx": lambda method, url, _: httpx.request(method, url, verify=TLS).json(),
        "aiohttp": lambda method, url, _: asyncio.run(aiohttp_json(method, url)),
    }
)
@post_and_get
@pytest.mark.parametrize("kind", ["application/json", "text/html"])
def test_a_body_that_is_not_the_expected_json_is_doubt(call, method, kind):
    reply = Reply(headers={"Content-Type": kind}, body="<html>")
    assert shown_by_replies(call, method, reply) == unless_get(method, DISCONNECT)


def test_a_host_that_becomes_unreachable_after_the_request_is_doubt(silent, monkeypatch):
    def unreachable(*_):
        raise OSError(errno.EHOSTUNREACH, "No route to host")

    monkeypatch.setattr(socket.socket, "recv_into", unreachable)
    assert shown_by(CLIENTS["urllib"], "POST", f"http://127.0.0.1:{silent}/", PATIENT) == DISCONNECT


# Statuses and redirects.


@each_client
@post_and_get
@pytest.mark.parametrize(
    ("status", "retry_after", "shown", "after"),
    [
        (500, None, Shown.DOUBT, None),
        (503, None, Shown.DOUBT, None),
        (503, "7", Shown.RETRY_STATUS, 7),
        (429, None, Shown.RETRY_STATUS, None),
        (400, None, Shown.FAILING_STATUS, None),
    ],
)
def test_a_status_is_judged_by_the_table(call, method, status, retry_after, shown, after):
    reply = Reply(status, headers={"Retry-After": retry_after} if retry_after else {})
    assert shown_by_replies(call, method, reply) == unless_get(method, Evidence(shown, f"http_{status}", after))


@pytest.mark.parametrize(
    ("text", "after"),
    [("0", 0), (" 1.5 ", 2), ("9" * 400, 86400), ("-1", None), ("nan", None), ("²", None), ("", None), (7, None)],
)
def test_retry_after_is_read_as_seconds(text, after):
    assert evidence(error_with(status_code=429, headers={"retry-after": text})).after == after


@pytest.mark.parametrize(
    ("verdict", "statuses"),
    [
        (Cause.OK, [200, 204, 299]),
        (Cause.RETRY, [408, 425, 429]),
        (Cause.DOUBT, [302, 303, 500, 503, 599, 600, 999]),
        (Cause.PERMANENT, [101, 301, 307, 400, 409, 499]),
    ],
)
def test_the_table_of_statuses(verdict, statuses):
    assert {judge_status(status, False) for status in statuses} == {verdict}


def test_retry_after_clears_only_a_503_and_retry_on_any_failure():
    assert judge_status(503, True) is Cause.RETRY
    assert judge_status(500, True) is Cause.DOUBT
    assert judge_status(500, False, frozenset({500})) is Cause.RETRY
    assert judge_status(200, False, frozenset({200})) is Cause.OK


@each_client_that_follows_redirects
@post_and_get
@pytest.mark.parametrize("status", [302, 303])
@pytest.mark.parametrize("then", [Reply(404), Reply(429), Reply(disconnect=True)], ids=["404", "429", "disconnect"])
def test_a_redirected_post_is_doubt_whatever_its_follow_up_meets(call, method, status, then):
    redirect = Reply(status, headers={"Location": "/receipt"})
    expected = Evidence(Shown.DOUBT, f"http_{status}")
    assert shown_by_replies(call, method, redirect, then, then) == unless_get(method, expected)


@each_client_that_follows_redirects
@pytest.mark.parametrize(("method", "expected"), [("POST", Evidence(Shown.DOUBT, "http_303")), ("GET", NOTHING_LEFT)])
def test_a_refused_follow_up_does_not_clear_a_post(call, method, expected, refused):
    assert shown_by_replies(call, method, Reply(303, headers={"Location": refused})) == expected


@each(CLIENTS, but=["urllib", "http.client"])
def test_a_post_that_was_only_sent_on_and_then_refused_shows_that_nothing_left(call, refused):
    assert shown_by_replies(call, "POST", Reply(307, headers={"Location": refused})) == NOTHING_LEFT


def call_with_retries(method, url, timeout):
    retries = urllib3.Retry(total=1, allowed_methods=None, status_forcelist=[429, 502])
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.request(method, url, timeout=timeout)


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([429, 429], Evidence(Shown.RETRY_STATUS, "http_429")),
        ([502, 429], Evidence(Shown.DOUBT, "http_502")),
        ([Reply(disconnect=True), 429], DISCONNECT),
    ],
)
def test_the_tries_that_urllib3_repeated_count_too(replies, expected):
    assert shown_by_replies(call_with_retries, "POST", *replies) == expected


# Timers around async clients.


async def under_timeout(awaitable, seconds):
    async with asyncio.timeout(seconds):
        await awaitable


async def under_fail_after(awaitable, seconds):
    with anyio.fail_after(seconds):
        await awaitable


each_timer = pytest.mark.parametrize("timer", [under_timeout, asyncio.wait_for, under_fail_after])


@each(ASYNC_CLIENTS)
@each_timer
@post_and_get
def test_a_handlers_own_timer_shows_the_request_that_it_cut_off(call, timer, method):
    shown = shown_by_late_reply(lambda url, timeout: asyncio.run(timer(call(method, url, PATIENT), timeout)))
    assert shown == unless_get(method, TIMEOUT)


@each(ASYNC_CLIENTS)
@each_timer
def test_a_handlers_own_timer_shows_that_it_cut_off_connecting(call, timer, full):
    # On a busy machine, a short timer may pass before the client has begun to connect.
    attempts = (timer(call("POST", f"http://127.0.0.1:{full}/", PATIENT), seconds) for seconds in LONGER_AND_LONGER)
    assert NOTHING_LEFT in (shown_by(asyncio.run, attempt) for attempt in attempts)


@each_timer
def test_a_timer_around_anything_else_is_doubt(timer):
    assert shown_by(asyncio.run, timer(asyncio.Event().wait(), 0.001)) == TIMEOUT


@each_timer
def test_a_timer_around_several_requests_is_not_cleared_by_one_of_them(timer, silent):
    async def both():
        get = ASYNC_CLIENTS["aiohttp"]("GET", f"http://127.0.0.1:{silent}/", PATIENT)
        post = ASYNC_CLIENTS["httpx-async"]("POST", f"http://127.0.0.1:{silent}/", PATIENT)
        await asyncio.gather(get, post)

    assert shown_by(asyncio.run, timer(both(), SHORT)) == TIMEOUT


@each(ASYNC_CLIENTS)
def test_a_clients_own_timeout_among_gathered_gets_is_harmless(call):
    async def gathered(url, timeout):
        await asyncio.gather(call("GET", url, timeout))

    assert shown_by_late_reply(lambda url, timeout: asyncio.run(gathered(url, timeout))) == NOTHING_KNOWN


# Chains.


@each_client
@pytest.mark.parametrize("fallback", ["refused", "failed GET"])
def test_a_fallback_does_not_hide_the_doubt_before_it(call, fallback, refused):
    def handler(url):
        try:
            call("POST", url, PATIENT)
        except Exception:
            call(*(("POST", refused) if fallback == "refused" else ("GET", url)), PATIENT)

    with Receiver(Reply(disconnect=True), 500) as receiver:
        assert shown_by(handler, receiver.url) == DISCONNECT


@each_client
@pytest.mark.parametrize("chained_by_hand", [False, True])
def test_an_earlier_refusal_does_not_excuse_the_request_after_it(call, chained_by_hand, refused):
    def handler(url):
        try:
            call("GET", refused, PATIENT)
        except Exception as first:
            try:
                call("POST", url, PATIENT)
            except Exception as second:
                if chained_by_hand:
                    raise second from first
                raise

    with Receiver(Reply(disconnect=True)) as receiver:
        assert shown_by(handler, receiver.url) == DISCONNECT


def test_a_failing_cleanup_does_not_hide_the_doubt_before_it(refused):
    def handler(url):
        with ExitStack() as cleanups:
            cleanups.callback(CLIENTS["urllib"], "POST", refused, PATIENT)
            CLIENTS["urllib"]("POST", url, PATIENT)

    with Receiver(Reply(disconnect=True)) as receiver:
        assert shown_by(handler, receiver.url) == DISCONNECT


class SdkTimeout(Exception):
    pass


def hidden(call):
    try:
        call()
    except Exception:
        raise RuntimeError("could not charge") from None


def renamed(call):
    try:
        call()
    except Exception:
        raise SdkTimeout  # noqa: B904


def as_argument(call):
    raise RuntimeError("could not charge", raised(call))


def in_groups(call):
    raise ExceptionGroup("outer", [ValueError(), ExceptionGroup("inner", [raised(call)])])


def retried(call):
    tenacity.Retrying(stop=tenacity.stop_after_attempt(1))(call)


def in_a_thread(call):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(call).result()


@pytest.mark.parametrize("wrap", [hidden, renamed, as_argument, in_groups, retried, in_a_thread])
def test_a_wrapped_error_shows_what_it_would_alone(wrap, refused):
    call = CLIENTS["requests"]
    with Receiver(script=lambda _: Reply(disconnect=True)) as receiver:
        assert shown_by(wrap, lambda: call("POST", receiver.url, PATIENT)).shown is Shown.DOUBT
        assert shown_by(wrap, lambda: call("GET", receiver.url, PATIENT)) == NOTHING_KNOWN
    assert shown_by(wrap, lambda: call("POST", refused, PATIENT)) == NOTHING_LEFT


def test_a_variable_of_the_handler_is_not_taken_for_the_method():
    def handler(method):
        raise TimeoutError

    assert shown_by(handler, "GET") == TIMEOUT


def test_doubt_outweighs_a_status_and_a_status_outweighs_nothing_left():
    errors = [ValueError(), ConnectionRefusedError(), error_with(status_code=400), TimeoutError()]
    shown = [evidence(ExceptionGroup("all", errors[:count])).shown for count in (1, 2, 3, 4)]
    assert shown == [Shown.NOTHING_KNOWN, Shown.NOTHING_LEFT, Shown.FAILING_STATUS, Shown.DOUBT]


BOTOCORE_REPLY = {"ResponseMetadata": {"HTTPStatusCode": 503, "HTTPHeaders": {"retry-after": "2"}}}
REPLY_TO_GET = SimpleNamespace(status_code=500, request=SimpleNamespace(method="GET"))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ValueError("timed out"), NOTHING_KNOWN),
        (OSError(), NOTHING_KNOWN),
        (ConnectionError(), NOTHING_KNOWN),
        (requests.ConnectionError(), NOTHING_KNOWN),
        (asyncio.CancelledError(), NOTHING_KNOWN),
        (starlette.exceptions.HTTPException(502), NOTHING_KNOWN),
        (werkzeug.exceptions.GatewayTimeout(), NOTHING_KNOWN),
        (aiohttp.web.HTTPBadGateway(), NOTHING_KNOWN),
        (sqlite3.OperationalError("database is locked"), NOTHING_KNOWN),
        (caused(redis.TimeoutError(), TimeoutError()), NOTHING_KNOWN),
        (error_with(status=137), NOTHING_KNOWN),
        (error_with(status_code="500"), NOTHING_KNOWN),
        (error_with(response=REPLY_TO_GET), NOTHING_KNOWN),
        (ConnectionRefusedError(), NOTHING_LEFT),
        (socket.gaierror(), NOTHING_LEFT),
        (OSError(errno.ENETUNREACH, "Network is unreachable"), NOTHING_LEFT),
        (ssl.SSLCertVerificationError(), NOTHING_LEFT),
        (urllib.error.URLError(ConnectionRefusedError()), NOTHING_LEFT),
        (urllib3.exceptions.MaxRetryError(None, "/", ConnectionRefusedError()), NOTHING_LEFT),
        (requests.ConnectTimeout(TimeoutError()), NOTHING_LEFT),
        (httpx.PoolTimeout(""), NOTHING_LEFT),
        (TimeoutError(), TIMEOUT),
        (caused(TimeoutError(), ConnectionRefusedError()), TIMEOUT),
        (caused(ConnectionRefusedError(), TimeoutError()), TIMEOUT),
        (caused(starlette.exceptions.HTTPException(400), TimeoutError()), TIMEOUT),
        (caused(sqlite3.OperationalError(), httpx.ReadTimeout("")), TIMEOUT),
        (urllib.error.URLError(TimeoutError()), TIMEOUT),
        (subprocess.TimeoutExpired("send", 1), TIMEOUT),
        (concurrent.futures.TimeoutError(), TIMEOUT),
        (SdkTimeout(), TIMEOUT),
        (ConnectionResetError(), DISCONNECT),
        (BrokenPipeError(), DISCONNECT),
        (http.client.RemoteDisconnected(), DISCONNECT),
        (http.client.IncompleteRead(b""), DISCONNECT),
        (smtplib.SMTPServerDisconnected(), DISCONNECT),
        (error_with(status_code=502), Evidence(Shown.DOUBT, "http_502")),
        (error_with(status_code=http.HTTPStatus.CONFLICT), Evidence(Shown.FAILING_STATUS, "http_409")),
        (error_with("RequestTimeout", status_code=408), Evidence(Shown.RETRY_STATUS, "http_408")),
        (error_with(response=SimpleNamespace(status_code=600)), Evidence(Shown.DOUBT, "http_600")),
        (error_with(response=BOTOCORE_REPLY), Evidence(Shown.RETRY_STATUS, "http_503", 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_error_with_no_traceback_is_judged_by_its_class_and_attributes(error, expected):
    assert evidence(error) == expected


# Stripe.


def call_stripe(method, url, timeout):
    client = stripe.StripeClient(
        "sk_test_nothing",
        base_addresses={"api": url.rstrip("/")},
        max_network_retries=0,
        http_client=stripe.RequestsClient(timeout=timeout),
    )
    if method == "GET":
        client.v1.customers.list()
    else:
        client.v1.customers.create()


@post_and_get
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(500, body='{"error": {}}'), Evidence(Shown.DOUBT, "http_500")),
        (Reply(402, body='{"error": {}}'), Evidence(Shown.FAILING_STATUS, "http_402")),
        (Reply(429, body='{"error": {}}', headers={"Retry-After": 3}), Evidence(Shown.RETRY_STATUS, "http_429", 3)),
        (Reply(200, body="<html>"), Evidence(Shown.DOUBT, "http_200")),
        (Reply(disconnect=True), DISCONNECT),
    ],
)
def test_stripes_errors_are_read_like_any_clients(method, reply, expected):
    assert shown_by_replies(call_stripe, method, reply) == unless_get(method, expected)


def test_a_raw_request_to_stripe_shows_its_method_too():
    with Receiver(Reply(500, body='{"error": {}}')) as receiver:
        client = stripe.StripeClient("sk_test_nothing", base_addresses={"api": receiver.url}, max_network_retries=0)
        assert shown_by(client.raw_request, "get", "/v1/customers") == NOTHING_KNOWN


def test_stripe_has_one_class_for_a_late_reply_and_a_refusal_and_they_are_told_apart(refused):
    assert shown_by_late_reply(lambda url, timeout: call_stripe("POST", url, timeout)) == TIMEOUT
    assert shown_by(call_stripe, "POST", refused, PATIENT) == NOTHING_LEFT


# Databases and caches.


def test_a_drivers_timeout_is_not_doubt(silent):
    connection = redis.Connection(host="127.0.0.1", port=silent, socket_timeout=SHORT, socket_connect_timeout=PATIENT)
    assert shown_by(connection.connect) == NOTHING_KNOWN
    # psycopg waits for two seconds at least.
    assert shown_by(psycopg.connect, host="127.0.0.1", port=silent, connect_timeout=2) == NOTHING_KNOWN


@each(
    {
        "redis": lambda port: redis.asyncio.Connection(host="127.0.0.1", port=port).connect(),
        "psycopg": lambda port: psycopg.AsyncConnection.connect(host="127.0.0.1", port=port),
        "asyncpg": lambda port: asyncpg.connect(host="127.0.0.1", port=port, user="nobody", ssl=False),
    }
)
def test_a_handlers_own_timer_around_a_driver_is_not_doubt(call, silent):
    assert shown_by(asyncio.run, under_timeout(call(silent), SHORT)) in (NOTHING_KNOWN, NOTHING_LEFT)


def test_a_refused_driver_shows_that_nothing_left():
    with refusing_port() as port:
        assert shown_by(redis.Connection(host="127.0.0.1", port=port).connect) == NOTHING_LEFT
        assert shown_by(psycopg.connect, host="127.0.0.1", port=port) == NOTHING_LEFT


def test_an_exhausted_pool_is_not_doubt():
    engine = sqlalchemy.create_engine(
        "sqlite://", poolclass=sqlalchemy.QueuePool, pool_size=1, max_overflow=0, pool_timeout=0.001
    )
    with engine.connect():
        assert shown_by(engine.connect) == NOTHING_KNOWN
    engine.dispose()


def test_a_timeout_in_a_hook_that_a_driver_calls_is_doubt():
    def notify(_):
        raise TimeoutError

    engine = sqlalchemy.create_engine("sqlite://")
    sqlalchemy.event.listen(engine, "commit", notify)
    with engine.connect() as connection:
        assert shown_by(connection.begin().commit) == TIMEOUT
    engine.dispose()


def test_a_drivers_error_does_not_hide_the_doubt_before_it():
    def handler(port):
        try:
            raise TimeoutError
        finally:
            redis.Connection(host="127.0.0.1", port=port).connect()

    with refusing_port() as port:
        assert shown_by(handler, port) == TIMEOUT


# Mail.

STEPS_BEFORE_THE_MESSAGE = ["greeting", "ehlo", "auth", "mail", "rcpt"]
TOO_LONG = "250 " + "x" * 100_000


def shown_by_mail(call, **answers):
    with MailServer(**answers) as server:
        return shown_by(call, server.port, PATIENT), len(server.mails)


@each_mailer
def test_mail_to_a_refusing_port_shows_that_nothing_left(call):
    with refusing_port() as port:
        assert shown_by(call, port, PATIENT) == NOTHING_LEFT


@each_mailer
@pytest.mark.parametrize("step", STEPS_BEFORE_THE_MESSAGE)
def test_a_late_answer_before_the_message_shows_that_nothing_left(call, step):
    with MailServer(**{step: NEVER}) as server:
        assert shown_by(call, server.port, SHORT) == NOTHING_LEFT


@each_mailer
@pytest.mark.parametrize("step", STEPS_BEFORE_THE_MESSAGE)
def test_a_break_before_the_message_shows_that_nothing_left(call, step):
    assert shown_by_mail(call, **{step: BREAK_OFF}) == (NOTHING_LEFT, 0)


def test_a_stalled_starttls_shows_that_nothing_left():
    def secure(port):
        with closing(smtplib.SMTP("127.0.0.1", port, local_hostname="client", timeout=SHORT)) as client:
            client.starttls(context=TLS)

    with MailServer(ehlo="250-server\r\n250 STARTTLS", starttls=NEVER) as server:
        assert shown_by(secure, server.port) == NOTHING_LEFT


@each_mailer
@pytest.mark.parametrize("step", ["dot", "quit"])
def test_a_late_answer_after_the_message_is_doubt(call, step):
    with MailServer(**{step: NEVER}) as server:
        assert shown_on_timeout(lambda timeout: call(server.port, timeout), lambda: server.mails) == TIMEOUT


@each_mailer
@pytest.mark.parametrize("step", ["dot", "quit"])
def test_a_break_after_the_message_is_doubt(call, step):
    assert shown_by_mail(call, **{step: BREAK_OFF}) == (DISCONNECT, 1)


@each_mailer
@pytest.mark.parametrize("answer", ["junk", TOO_LONG], ids=["junk", "too long"])
def test_a_code_that_the_client_made_up_is_no_refusal(call, answer):
    assert shown_by_mail(call, dot=answer) == (DISCONNECT, 1)
    assert shown_by_mail(call, mail=answer) == (NOTHING_LEFT, 0)


@each_mailer
@pytest.mark.parametrize("step", ["greeting", "auth", "mail", "rcpt", "data", "dot"])
@pytest.mark.parametrize(("code", "shown"), [(421, Shown.RETRY_STATUS), (554, Shown.FAILING_STATUS)])
def test_a_refusal_of_a_mail_is_not_doubt(call, step, code, shown):
    assert shown_by_mail(call, **{step: f"{code} No"}) == (Evidence(shown, f"smtp_{code}"), 0)


def test_one_deferred_recipient_makes_a_refusal_worth_another_try():
    error = smtplib.SMTPRecipientsRefused({"a@example.com": (550, b"No"), "b@example.com": (451, b"Later")})
    assert evidence(error) == Evidence(Shown.RETRY_STATUS, "smtp_451")


def test_a_refused_goodbye_is_doubt():
    def send(port, timeout):
        with smtplib.SMTP("127.0.0.1", port, local_hostname="client", timeout=timeout) as client:
            client.send_message(message())

    assert shown_by_mail(send, quit="421 Closing") == (DISCONNECT, 1)


@pytest.mark.parametrize(("step", "expected"), [("rcpt", (NOTHING_LEFT, 0)), ("dot", (DISCONNECT, 1))])
def test_a_goodbye_on_a_broken_connection_leaves_the_verdict_to_the_break(step, expected):
    def send(port, timeout):
        client = smtplib.SMTP("127.0.0.1", port, local_hostname="client", timeout=timeout)
        try:
            client.send_message(message())
        finally:
            client.quit()

    assert shown_by_mail(send, **{step: BREAK_OFF}) == expected


def test_a_message_that_cannot_be_encoded_shows_nothing():
    def send(port, timeout):
        with smtplib.SMTP("127.0.0.1", port, local_hostname="client", timeout=timeout) as client:
            client.sendmail("shop@example.com", "customer@example.com", "déjà vu")

    assert shown_by_mail(send) == (NOTHING_KNOWN, 0)


# Errors that are hard to read.


def long_chain(innermost, length):
    error = innermost
    for _ in range(length):
        error = caused(ValueError(), error)
    return error


def test_a_cycle_is_read_once():
    first, second = ValueError(), ConnectionRefusedError()
    assert evidence(caused(first, caused(second, first))) == NOTHING_LEFT


def test_a_chain_longer_than_the_stack_is_read_to_its_end():
    assert evidence(long_chain(TimeoutError(), 3000)) == TIMEOUT


def test_a_chain_too_long_to_read_is_doubt():
    assert evidence(long_chain(ValueError(), 30_000)) == Evidence(Shown.DOUBT, "error")


@pytest.mark.parametrize("trouble", [RuntimeError, SystemExit])
def test_attributes_that_raise_show_nothing_and_hide_nothing_else(trouble):
    class Touchy(Exception):
        def __getattr__(self, name):
            raise trouble

        @property
        def args(self):
            raise trouble

    assert evidence(Touchy()) == NOTHING_KNOWN
    assert evidence(caused(Touchy(), TimeoutError())) == TIMEOUT


def test_attributes_that_never_end_are_not_followed():
    class Endless(Exception):
        def __getattr__(self, name):
            return Endless()

        def __iter__(self):
            while True:
                yield Endless()

    assert evidence(Endless()) == NOTHING_KNOWN


def test_no_client_is_imported():
    script = """
import sys
import onceper.model.outcome
before = set(sys.modules)
import onceper.model.client_errors
print(*(name for name in set(sys.modules) - before if not name.startswith("onceper.model.client_errors")))
"""
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert set(imported.split()) <= {"errno"}
