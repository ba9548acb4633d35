"""An e-mail that a delivery's handler returns. It is checked when made, and no error here repeats what it holds."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote

from onceper.delivery import urls
from onceper.delivery.tls import checked_context
from onceper.engine.effects import Sendable
from onceper.errors import BadAddress
from onceper.model.keys import as_uuid

if TYPE_CHECKING:  # These are slow to import, and most apps send no e-mail.
    from datetime import datetime
    from email.message import EmailMessage
    from ssl import SSLContext

# A server that offers this, as `testing.Mailbox` does, is told each message's key beside its sender.
KEY_EXTENSION = "XONCEPERKEY"


@dataclass(frozen=True)
class Server:
    scheme: str
    name: str  # an IPv6 address has no brackets here
    port: int
    user: str = field(repr=False)
    password: str = field(repr=False)

    @property
    def host(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.host}"


class Email(Sendable):
    """An e-mail for the engine to send, to everyone in its To, Cc and Bcc. It needs the extra `email`.

    `server` is `smtps://user:password@host` for TLS from the start, or `smtp://...` for STARTTLS.
    `tls` takes the place of the system's certificate authorities, and may hold a client certificate.
    """

    __slots__ = ("_data", "_has_date", "_has_id", "recipients", "sender", "server", "tls")

    def __init__(self, message: EmailMessage, *, server: str, tls: SSLContext | None = None) -> None:
        from onceper.delivery import mime

        if not isinstance(server, str):
            raise TypeError(f"server must be a URL as text, not {type(server).__name__}")
        self.server = _server(server)
        self.tls = checked_context(tls)
        self.sender, self.recipients = mime.envelope(message)
        self._data = mime.flattened(message)
        self._has_date, self._has_id = "Date" in message, "Message-ID" in message

    def __repr__(self) -> str:
        return f"<Email {self.server.host}>"

    def as_bytes(self, key: str, now: datetime) -> bytes:
        """The message as it is sent for the job with this idempotency key.

        Recipients can read its Message-ID, so that holds only a digest of the key, which may name a customer.
        """
        from email.utils import format_datetime

        message_id = "" if self._has_id else f"Message-ID: <{as_uuid(key)}@{self.sender.rpartition('@')[2]}>\r\n"
        date = "" if self._has_date else f"Date: {format_datetime(now)}\r\n"
        return (message_id + date).encode() + self._data


@functools.lru_cache(maxsize=64)
def _server(url: str) -> Server:
    parts, name, port = urls.of_a_server(url, ("smtp", "smtps"), "server's URL")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if password and not user:
        raise BadAddress("the server's URL has a password and no user")
    usual_port = 465 if parts.scheme == "smtps" else 587 if user else 25
    return Server(parts.scheme, name.strip("[]"), port or usual_port, user, password)
