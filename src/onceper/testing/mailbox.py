"""A real SMTP server on loopback that answers as a test tells it to, and keeps what it accepts."""

import asyncio
import email.policy
from collections.abc import Callable, Mapping
from email.message import EmailMessage
from email.parser import Parser
from typing import cast
from urllib.parse import unquote

from onceper.delivery.email import KEY_EXTENSION
from onceper.testing.server import Reply, ScriptedServer

_EXTENSIONS = f"250-mailbox\r\n250-{KEY_EXTENSION}\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 AUTH PLAIN"
_FIXED_REPLIES = {"EHLO": _EXTENSIONS, "HELO": "250 OK", "AUTH": "235 OK", "NOOP": "250 OK", "RSET": "250 OK"}


class Mail(EmailMessage):
    """One message as it arrived, with its envelope."""

    sender: str
    recipients: list[str]  # those that were accepted, Bcc among them
    data: bytes
    key: str | None  # `run.idempotency_key`, or the Message-ID of a message that no delivery sent

    @property
    def text(self) -> str:
        """The plain body, or else the HTML one."""
        body = self.get_body(("plain", "html"))
        return body.get_content().replace("\r\n", "\n") if body else ""


class Mailbox(ScriptedServer[Mail]):
    """Listens at `url` from when it is made until it is closed, or its `with` block ends. It takes any login.

    `Mailbox(451, Reply(disconnect=True))` gives those answers to whole messages, in turn. After them it asks
    `script`, or accepts. `refuses` maps a recipient to its reply code, such as 550, and may be changed at any time.
    With `dedupes`, it keeps one message for each key.
    """

    _scheme = "smtp"

    def __init__(
        self,
        *replies: int | Reply,
        script: Callable[[Mail], int | Reply] | None = None,
        refuses: Mapping[str, int] = {},
        dedupes: bool = False,
    ) -> None:
        self.refuses = dict(refuses)
        super().__init__(*replies, script=script, dedupes=dedupes)

    @property
    def messages(self) -> list[Mail]:
        """Those that it has accepted so far, in order. `requests` has the refused ones too."""
        with self._changed:
            return self._acted_on.copy()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        sender, key, recipients, answer = "", "", list[str](), "220 mailbox"
        while not answer.startswith(("221", "421")):
            writer.write(f"{answer}\r\n".encode())
            line = (await reader.readuntil(b"\n")).decode(errors="replace")
            command, address = line[:4].upper(), line.partition("<")[2].rpartition(">")[0]
            if command == "MAIL":
                sender, recipients, answer = address, [], "250 OK"
                key = unquote(line.rpartition(">")[2].partition(f" {KEY_EXTENSION}=")[2].strip())
            elif command == "RCPT" and address in self.refuses:
                answer = f"{self.refuses[address]} <{address}> is refused"
            elif command == "RCPT":
                recipients, answer = [*recipients, address], "250 OK"
            elif command == "DATA" and recipients:
                writer.write(b"354 Go on\r\n")
                reply = await self._answer(_mail(sender, key, recipients, await _read_data(reader)))
                if reply.disconnect:
                    return
                recipients, answer = [], f"{250 if reply.status == 200 else reply.status:d} Scripted"
            else:
                answer = "221 Bye" if command == "QUIT" else _FIXED_REPLIES.get(command, "503 Not now")
        writer.write(f"{answer}\r\n".encode())


async def _read_data(reader: asyncio.StreamReader) -> bytes:
    lines = []
    while (line := await reader.readuntil(b"\n")) != b".\r\n":
        lines.append(line.removeprefix(b"."))
    return b"".join(lines)


def _mail(sender: str, key: str, recipients: list[str], data: bytes) -> Mail:
    # The parser of bytes would garble the UTF-8 headers that SMTPUTF8 allows, so those are decoded here.
    head, gap, body = data.partition(b"\r\n\r\n")
    text = head.decode(errors="surrogateescape") + (gap + body).decode("ascii", "surrogateescape")
    mail = cast(Mail, Parser(Mail, policy=email.policy.default).parsestr(text))
    mail.sender, mail.recipients, mail.data = sender, recipients, data
    mail.key = key or mail["Message-ID"]
    return mail
