"""The clients that a user's handler might call, and servers on loopback for them to fail against."""

import asyncio
import http.client
import smtplib
import socket
import ssl
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from email.message import EmailMessage
from urllib.parse import urlsplit

import aiohttp
import aiosmtplib
import httpx
import requests

# One context that trusts nobody serves every call, because loading the system's certificates is slow.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def body_for(method):
    return None if method in ("GET", "HEAD") else b"amount=1"


def call_urllib(method, url, timeout):
    request = urllib.request.Request(url, body_for(method), method=method)
    with urllib.request.urlopen(request, timeout=timeout, context=TLS) as response:
        return response.read()


def call_http_client(method, url, timeout):
    """It follows no redirect, and has no error for a status, so it borrows urllib's."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=TLS)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    with closing(connection):
        connection.request(method, parts.path or "/", body_for(method))
        with connection.getresponse() as response:
            if response.status < 300:
                return response.read()
            raise urllib.error.HTTPError(url, response.status, response.reason, response.headers, response)


def call_requests(method, url, timeout):
    response = requests.request(method, url, data=body_for(method), timeout=timeout)
    response.raise_for_status()
    return response.content


def call_httpx(method, url, timeout):
    with httpx.Client(timeout=timeout, verify=TLS, follow_redirects=True) as client:
        return client.request(method, url, content=body_for(method)).raise_for_status().content


async def call_httpx_async(method, url, timeout):
    async with httpx.AsyncClient(timeout=timeout, verify=TLS, follow_redirects=True) as client:
        response = await client.request(method, url, content=body_for(method))
        return response.raise_for_status().content


async def call_aiohttp(method, url, timeout):
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session,
        session.request(method, url, data=body_for(method), ssl=TLS) as response,
    ):
        response.raise_for_status()
        return await response.read()


def blocking(call):
    return lambda *arguments: asyncio.run(call(*arguments))


# Each is `call(method, url, timeout)`. It returns the reply's body, and raises for a bad status.
ASYNC_CLIENTS = {"httpx-async": call_httpx_async, "aiohttp": call_aiohttp}
CLIENTS = {
    "urllib": call_urllib,
    "http.client": call_http_client,
    "requests": call_requests,
    "httpx": call_httpx,
    **{name: blocking(call) for name, call in ASYNC_CLIENTS.items()},
}


def message():
    mail = EmailMessage()
    mail["From"] = "shop@example.com"
    mail["To"] = "customer@example.com"
    mail.set_content("Your order has shipped.")
    return mail


def mail_smtplib(port, timeout):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="client", timeout=timeout) as client:
        client.login("user", "password")
        client.send_message(message())
        client.quit()


async def mail_aiosmtplib(port, timeout):
    async with aiosmtplib.SMTP(hostname="127.0.0.1", port=port, local_hostname="client", timeout=timeout) as client:
        await client.login("user", "password")
        await client.send_message(message())
        await client.quit()


# Each is `send(port, timeout)`. It logs in, sends one mail and says goodbye.
MAILERS = {"smtplib": mail_smtplib, "aiosmtplib": blocking(mail_aiosmtplib)}


@contextmanager
def refusing_port():
    """A port that refuses connections. It stays bound, so that no other server can take it meanwhile."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@contextmanager
def silent_port():
    """A port where the kernel completes connections, and nothing ever reads or answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@contextmanager
def full_port():
    """A port whose backlog is full, so that connecting to it times out."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as waiting:
        address = listener.getsockname()
        with suppress(TimeoutError):
            while True:
                waiting.enter_context(socket.create_connection(address, timeout=0.05))
        yield address[1]


class SocketServer:
    """Listens at `port`, and calls `serve(connection)` on a thread for each connection, until it is closed."""

    def __init__(self, serve):
        self._serve = serve
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._served = []
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        with self._listener, socket.create_connection(("127.0.0.1", self.port)):  # This wakes the acceptor.
            self._acceptor.join()
        for connection, thread in self._served:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self):
        while not self._closing.is_set():
            connection, _ = self._listener.accept()
            thread = threading.Thread(target=self._run, args=(connection,), daemon=True)
            self._served.append((connection, thread))
            thread.start()

    def _run(self, connection):
        with connection, suppress(OSError):  # A client may leave at any moment.
            self._serve(connection)


BREAK_OFF = object()
USUAL_REPLIES = {
    "greeting": "220 Ready",
    "ehlo": "250-server\r\n250 AUTH PLAIN",
    "auth": "235 Welcome",
    "data": "354 Go on",
    "quit": "221 Bye",
}


class MailServer(SocketServer):
    """An SMTP server that keeps the mails it accepts in `mails`.

    A keyword names a step and gives its answer: a reply line, `BREAK_OFF`, or an Event to wait for before the usual
    reply. The step `dot` is the end of the message. Unless its answer is a 4xx or a 5xx, the mail is accepted first.
    `answers` may be changed while the server runs.
    """

    def __init__(self, **answers):
        self.answers = answers
        self.mails = []
        super().__init__(self._converse)

    def _converse(self, connection):
        with connection.makefile("rb") as lines:
            self._answer(connection, "greeting")
            for line in lines:
                step = line.split()[0].decode().lower()
                reply = self._answer(connection, step)
                if reply.startswith("354"):
                    self._take_mail(lines)
                    self._answer(connection, "dot")

    def _take_mail(self, lines):
        mail = b""
        while (line := lines.readline()) != b".\r\n":
            if not line:
                raise ConnectionAbortedError
            mail += line
        answer = self.answers.get("dot")
        refused = isinstance(answer, str) and answer.startswith(("4", "5"))
        if not refused:
            self.mails.append(mail)

    def _answer(self, connection, step):
        answer = self.answers.get(step)
        if answer is BREAK_OFF:
            raise ConnectionAbortedError
        if isinstance(answer, threading.Event):
            self._wait_for(answer)
        reply = answer if isinstance(answer, str) else USUAL_REPLIES.get(step, "250 OK")
        connection.sendall(f"{reply}\r\n".encode())
        return reply

    def _wait_for(self, hold):
        while not hold.wait(0.005):
            if self._closing.is_set():
                raise ConnectionAbortedError
