"""HTTPS, STARTTLS and client certificates under a throwaway authority, and a proxy that tunnels."""

import asyncio
import base64
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from urllib.request import urlopen

import pytest
import trustme

from onceper import Call, Request
from onceper.delivery import connector, smtp_pool
from onceper.model.outcome import Cause
from onceper.testing import Receiver, wait
from tests.delivery.test_email import digest
from tests.delivery.test_sender import on_a_loop
from tests.smtp import MailServer

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

AUTHORITY, STRANGER = trustme.CA(), trustme.CA()
LONG_AGO = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}


def server_side(name="127.0.0.1", *, wants_certificate=False, **validity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    AUTHORITY.issue_cert(name, **validity).configure_cert(context)
    if wants_certificate:
        context.verify_mode = ssl.CERT_REQUIRED
        AUTHORITY.configure_trust(context)
    return context


def client_side(certificate_from=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    AUTHORITY.configure_trust(context)
    if certificate_from:
        certificate_from.issue_cert("shop.example").configure_cert(context)
    return context


class _Site(BaseHTTPRequestHandler):
    def handle(self):
        with self.request.dup() as raw:
            with suppress(OSError), self.server.tls.wrap_socket(self.request, server_side=True) as self.request:
                self.setup()
                super().handle()
            with suppress(OSError):  # Closing with bytes unread would reset the connection, and may lose an alert.
                while raw.recv(65536):
                    pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.got.append(self.headers)
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


class _Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.got.append((self.path, self.headers["Proxy-Authorization"]))
        if self.server.refusal:
            self.wfile.write(b"HTTP/1.1 %d hunter2\r\nContent-Length: 0\r\n\r\n" % self.server.refusal)
            return
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as target:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_pass_on, args=(self.request, target), daemon=True).start()
            _pass_on(target, self.request)


def _pass_on(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def serving(handler, **attributes):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, got=[], daemon_threads=True, host=f"127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def first_try(app, url, allow_private=True, **request):
    job = app.delivery(lambda _: Request(url, json=1, **request), name="hook", allow_private=allow_private)
    return tried(app, job.enqueue(None).key)


def tried(app, key="digest:1"):
    wait(app)
    record = app.jobs.get(key)
    assert not record.doubted
    assert "hunter2" not in str(record.history)
    return record.state, record.error


def test_https_with_a_private_authority_and_a_client_certificate(app):
    with serving(_Site, tls=server_side(wants_certificate=True)) as site:
        assert first_try(app, f"https://{site.host}", tls=client_side(AUTHORITY)) == ("done", None)
    assert len(site.got) == 1


@pytest.mark.parametrize(
    ("theirs", "ours", "cause"),
    [
        (server_side(), None, "unable to get local issuer certificate"),
        (server_side("other.example"), client_side(), "not valid for '127.0.0.1'"),
        (server_side(**LONG_AGO), client_side(), "certificate has expired"),
        (server_side(wants_certificate=True), client_side(), "wants a client certificate"),
        (server_side(wants_certificate=True), client_side(STRANGER), "wants a client certificate"),
    ],
    ids=["unknown authority", "wrong name", "expired", "no client certificate", "a stranger's"],
)
def test_a_refused_certificate_is_no_doubt_and_its_cause_is_named(app, theirs, ours, cause):
    with serving(_Site, tls=theirs) as site:
        state, error = first_try(app, f"https://{site.host}/hunter2", tls=ours)
    assert (state, site.got) == ("queued", [])
    assert cause in error


@on_a_loop
async def test_a_server_that_refuses_our_certificate_with_no_alert_is_no_doubt(send, database, monkeypatch):
    monkeypatch.setattr(connector, "VERDICT_SECONDS", 30)
    tls = server_side(wants_certificate=True)
    async with await asyncio.start_server(lambda reader, writer: None, "127.0.0.1", 0, ssl=tls) as server:
        result = await send(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", tls=client_side())
    assert result.cause is Cause.UNREACHABLE
    assert "wants a client certificate" in result.detail


def test_a_call_whose_certificate_is_refused_is_no_doubt_either(app):
    with serving(_Site, tls=server_side(wants_certificate=True)) as site:
        job = app.delivery(lambda _: Call(urlopen, f"https://{site.host}", b"", context=client_side()), name="charge")
        assert tried(app, job.enqueue(None).key)[0] == "queued"


def test_a_request_goes_through_a_proxy_with_its_login(app):
    with serving(_Site, tls=server_side()) as site, serving(_Proxy, refusal=None) as proxy:
        through = {"proxy": f"http://shop:hunter2@{proxy.host}", "tls": client_side()}
        assert first_try(app, f"https://{site.host}", **through) == ("done", None)
    assert proxy.got == [(site.host, "Basic " + base64.b64encode(b"shop:hunter2").decode())]
    assert [headers["Proxy-Authorization"] for headers in site.got] == [None]
    assert app.jobs.list()[0].origin == f"https://{site.host}"


def test_plain_http_is_handed_to_the_proxy_whole(app):
    with Receiver() as proxy, Receiver() as target:
        assert first_try(app, f"{target.url}/hook", proxy=proxy.url) == ("done", None)
    assert ([request.path for request in proxy.requests], target.requests) == ([f"{target.url}/hook"], [])


@pytest.mark.parametrize("status", [403, 407, 502])
def test_a_refused_tunnel_is_no_doubt(app, status):
    with serving(_Site, tls=server_side()) as site, serving(_Proxy, refusal=status) as proxy:
        tried = first_try(app, f"https://{site.host}", proxy=f"http://shop:hunter2@{proxy.host}")
    assert tried == ("queued", f"no connection was made through the proxy: it answered {status}")


def test_the_guard_judges_the_target_and_not_the_proxy(app, make_app):
    with serving(_Site, tls=server_side("127.0.0.2")) as site, serving(_Proxy, refusal=None) as proxy:
        # The proxy takes every tunnel to the site, under whichever address it is asked for.
        url, through = f"https://{site.host.replace('.1:', '.2:')}", {"proxy": f"http://{proxy.host}"}
        state, error = first_try(app, url, allow_private="127.0.0.1", **through)
        assert (state, proxy.got) == ("failed", [])
        assert "127.0.0.2 is not a public address" in error
        assert first_try(make_app(), url, allow_private="127.0.0.2", tls=client_side(), **through) == ("done", None)


@pytest.mark.parametrize("way", ["tls_context", "ssl_context"], ids=["STARTTLS", "smtps"])
def test_the_password_and_the_message_go_over_tls(app, way):
    with MailServer(**{way: server_side(wants_certificate=True)}) as server:
        digest(app, server.url.replace("//", "//shop:hunter2@"), tls=client_side(AUTHORITY))
        assert tried(app) == ("done", None)
    assert (server.logins, [mail.over_tls for mail in server.accepted]) == ([("shop", "hunter2", True)], [True])


@pytest.mark.parametrize("way", ["tls_context", "ssl_context"], ids=["STARTTLS", "smtps"])
def test_a_mail_server_that_is_not_trusted_gets_nothing(app, way):
    with MailServer(**{way: server_side()}) as server:
        digest(app, server.url.replace("//", "//shop:hunter2@"))
        state, error = tried(app)
    assert (state, server.logins, server.reached) == ("queued", [], [])
    assert "unable to get local issuer certificate" in error


def test_no_password_goes_in_the_clear_to_a_server_that_is_not_loopback(app, monkeypatch):
    monkeypatch.setattr(smtp_pool, "_is_loopback", lambda sock: False)
    with MailServer() as server:
        digest(app, server.url.replace("//", "//shop:hunter2@"))
        state, error = tried(app)
    assert (state, server.logins) == ("failed", [])
    assert "no STARTTLS" in error
