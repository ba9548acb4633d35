"""aiosmtpd on loopback, which refuses, breaks or stalls where a test tells it to."""

import asyncio
import email
import email.policy
import logging
import threading
from collections import defaultdict, deque
from email.message import EmailMessage

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, AuthResult

from tests.servers import free_port

BREAK = "break"
LARGE = ("x" * 70 + "\n") * 30_000  # too much for the sockets' buffers, so that its end waits for the server to read

# It logs each command, and so the addresses that tests look for in onceper's own log.
logging.getLogger("mail.log").disabled = True


def letter(to="ann@example.com", body="Hello", **headers):
    message = EmailMessage()
    for name, value in {"From": "shop@example.com", "To": to, "Subject": "Your week", **headers}.items():
        message[name.replace("_", "-")] = value
    message.set_content(body)
    return message


class _Session(SMTP):
    async def smtp_DATA(self, arg):
        server, first = self.event_handler, self.envelope.rcpt_tos[0]
        if refusal := await server.at("data", first, self):
            return await self.push(refusal)
        if not server.faults["body", first]:
            return await super().smtp_DATA(arg)
        await self.push("354 Go on")
        await self._reader.readline()
        if refusal := await server.at("body", first, self):
            await self.push(refusal)
        return self.transport.close()


class MailServer(Controller):
    """`faults[step, address]` lists what happens there each time: a reply code, `BREAK`, or an event to wait for.

    The steps are "mail", "rcpt", "data", "body" and "dot". From "data" on, the address is the first recipient's.
    """

    def __init__(self, **options):
        self.faults = defaultdict(deque)
        self.reached = []
        self.accepted = []  # envelopes
        self.logins = []
        self.sessions = set()
        options = {"authenticator": self._log_in, "auth_require_tls": False, "server_hostname": "mail"} | options
        super().__init__(self, hostname="127.0.0.1", port=free_port(), ready_timeout=30, **options)
        self.url = f"smtp{'s' if self.ssl_context else ''}://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def factory(self):
        return _Session(self, **self.SMTP_kwargs)

    def copies(self, address):
        return sum(address in envelope.rcpt_tos for envelope in self.accepted)

    @property
    def messages(self):
        return [email.message_from_bytes(one.content, policy=email.policy.default) for one in self.accepted]

    async def at(self, step, address, session):
        self.reached.append((step, address))
        fault = self.faults[step, address].popleft() if self.faults[step, address] else None
        if isinstance(fault, threading.Event):
            while not fault.is_set():
                await asyncio.sleep(0.005)
        elif fault == BREAK:
            session.transport.abort()
            raise asyncio.CancelledError
        elif fault:
            return f"{fault} {fault // 100}.1.1 <{address}> is refused"
        return None

    async def handle_MAIL(self, server, session, envelope, address, options):
        self.sessions.add(server)
        if refusal := await self.at("mail", address, server):
            return refusal
        envelope.mail_from, envelope.mail_options = address, options
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if refusal := await self.at("rcpt", address, server):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        """Unless it is to refuse, it keeps the message before it breaks or stalls."""
        envelope.over_tls = bool(server.transport.get_extra_info("ssl_object"))
        if not isinstance(next(iter(self.faults["dot", envelope.rcpt_tos[0]]), None), int):
            self.accepted.append(envelope)
        return await self.at("dot", envelope.rcpt_tos[0], server) or "250 OK"

    def _log_in(self, server, session, envelope, mechanism, login):
        over_tls = bool(server.transport.get_extra_info("ssl_object"))
        self.logins.append((login.login.decode(), login.password.decode(), over_tls))
        return AuthResult(success=login.password != b"wrong", handled=False)
