"""One e-mail's way to its server, and what can be known of it afterwards.

A server takes a message only at its final dot, so the time from the dot to its answer is the one moment of doubt
(RFC 1047). A server's words often quote an address, so of a reply only the codes are kept.
"""

import asyncio
import hashlib
import re
import time
from urllib.parse import quote

from aiosmtplib import SMTPAuthenticationError, SMTPResponse, SMTPResponseException

from onceper.delivery import breaks
from onceper.delivery.addresses import Allowed
from onceper.delivery.email import KEY_EXTENSION, Email
from onceper.delivery.smtp_pool import BUFFER_BYTES, Connection, Pool, Route, Unusable
from onceper.engine.effects import Effect, Underway, is_too_late
from onceper.model.keys import wire_key
from onceper.model.outcome import OK, UNSTARTED, WITHHELD, Cause, Result
from onceper.model.rests import Address

MAX_LISTED = 50  # of the recipients that were left out
# Between the body and its dot lie two round trips and the first of these, but no more than the second.
PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.01, 0.25

_ENHANCED_CODE = re.compile(r"[45]\.\d{1,3}\.\d{1,3}(?=\s|$)")  # RFC 3463


class Submission(Effect):
    def __init__(self, email: Email, allowed: Allowed) -> None:
        self._email = email
        self._route = Route(email.server, email.tls, allowed)
        self._connection: Connection | None = None
        self._key = ""  # the idempotency key
        self._left_out: list[str] = []
        self._dot_has_left = False

    async def perform(self, attempt: Underway) -> Result:
        server, pool = self._email.server, attempt.client(Pool)
        address = Address(server.origin, hashlib.sha256(f"{server.user}@{server.origin}".encode()).hexdigest()[:24])
        if refusal := await attempt.admitted(address):
            return refusal
        try:
            result = await self._submit(attempt, pool, address)
        except (Exception, asyncio.CancelledError) as error:
            result = self._failure(error)
        if self._connection:
            self._connection.abort()
        if self._left_out and result.cause in (Cause.OK, Cause.DOUBT):
            more = len(self._left_out) - MAX_LISTED
            note = "left out: " + ", ".join(self._left_out[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")
            detail = "; ".join(filter(None, [result.detail, note]))
            result = result._replace(error_class=result.error_class or "recipient_refused", detail=detail)
        return result._replace(host=server.host)

    async def _submit(self, attempt: Underway, pool: Pool, address: Address) -> Result:
        row, clock = attempt.claimed, attempt.runtime.clock
        self._key = wire_key(row.key, row.version, row.fresh_keys)
        data = self._email.as_bytes(self._key, clock.now())
        async with asyncio.timeout(attempt.policy.timeout):
            connection, reply = await self._begin(pool, data)
            if reply.code // 100 != 2:
                return _refusal(reply, "the sender")
            if refusal := await self._name_recipients(connection):
                if (await connection.client.execute_command(b"RSET")).code == 250:
                    self._give_back(pool)
                return refusal

        deadline = await attempt.marked(address)
        if isinstance(deadline, Result):
            return deadline
        if is_too_late(attempt, deadline):
            return WITHHELD
        async with asyncio.timeout(deadline - clock.monotonic()):
            asked_at = time.monotonic()
            reply = await connection.client.execute_command(b"DATA")
            round_trip = time.monotonic() - asked_at
            if reply.code != 354:
                return _refusal(reply, "DATA")
            # The reply is awaited from now on, since a server may refuse before it has read everything.
            answer = asyncio.ensure_future(connection.protocol.read_response())
            try:
                await _write_body(connection, data)
                # A server that breaks off in mid-body gets the time to be heard, while that is still a plain retry.
                await asyncio.wait([answer], timeout=min(PAUSE_SECONDS + 2 * round_trip, MAX_PAUSE_SECONDS))
                if answer.done():
                    return _refusal(answer.result(), "the message")
                if not attempt.is_held() or clock.monotonic() >= deadline:
                    return WITHHELD
                connection.protocol.write(b".\r\n")
                self._dot_has_left = True
                reply = await answer
            finally:
                _drop(answer)
        if reply.code != 421:
            self._give_back(pool)
        return OK if reply.code // 100 == 2 else _refusal(reply, "the message")

    async def _begin(self, pool: Pool, data: bytes) -> tuple[Connection, SMTPResponse]:
        """Name the sender. A used connection may have been closed, or have had its share of messages."""
        if connection := pool.take(self._route):
            self._connection = connection
            try:
                if (reply := await self._name_sender(connection, data)).code // 100 == 2:
                    return connection, reply
            except (OSError, SMTPResponseException):
                pass
            connection.abort()
            self._connection = None
        connection = self._connection = await pool.open(self._route)
        return connection, await self._name_sender(connection, data)

    async def _name_sender(self, connection: Connection, data: bytes) -> SMTPResponse:
        email, offers, options = self._email, connection.client.supports_extension, []
        if not all(map(str.isascii, (email.sender, *email.recipients))):
            if not offers("smtputf8"):
                why = "an address is not ASCII before its @, and the server offers no SMTPUTF8"
                raise Unusable(Result(Cause.PERMANENT, "no_smtputf8", why))
            options.append(b"SMTPUTF8")
        if offers("8bitmime") and not data.isascii():
            options.append(b"BODY=8BITMIME")
        if offers("size"):
            options.append(b"SIZE=%d" % len(data))
        if offers(KEY_EXTENSION):
            options.append(f"{KEY_EXTENSION}={quote(self._key, safe='')}".encode())
        return await connection.client.execute_command(f"MAIL FROM:<{email.sender}>".encode(), *options)

    async def _name_recipients(self, connection: Connection) -> Result | None:
        """Returns why the message cannot go now, if it cannot."""
        recipients = self._email.recipients
        for position, recipient in enumerate(recipients, 1):
            reply = await connection.client.execute_command(f"RCPT TO:<{recipient}>".encode())
            which = f"recipient {position} of {len(recipients)}"
            if reply.code // 100 == 5:
                self._left_out.append(f"{which} ({_codes(reply)})")
            elif reply.code // 100 != 2:
                return _refusal(reply, which)
        if len(self._left_out) == len(recipients):
            return _refusal(reply, "the recipient" if len(recipients) == 1 else "the last recipient, and refused all")
        return None

    def _give_back(self, pool: Pool) -> None:
        if self._connection:
            pool.keep(self._connection)
        self._connection = None

    def _failure(self, error: BaseException) -> Result:
        if isinstance(error, Unusable):
            return error.result
        if isinstance(error, asyncio.CancelledError):
            return Result(Cause.STOPPED) if self._dot_has_left else UNSTARTED
        if isinstance(error, SMTPResponseException) and 400 <= error.code < 600:
            step = "the login" if isinstance(error, SMTPAuthenticationError) else "the connection"
            return _refusal(SMTPResponse(error.code, error.message), step)
        is_late = isinstance(error, TimeoutError)
        error_class, why = ("timeout", "the time ran out") if is_late else ("disconnect", breaks.in_words(error))
        if self._dot_has_left:
            return Result(Cause.DOUBT, error_class, f"the whole message left, and no reply could be read: {why}")
        if self._connection:
            return Result(Cause.UNREACHABLE, error_class, f"nothing was sent, as the message's end never left: {why}")
        return Result(Cause.UNREACHABLE, "connect", f"no connection was made: {why}")


async def _write_body(connection: Connection, data: bytes) -> None:
    """All but the final dot, and no faster than the server reads it."""
    escaped = data.replace(b"\n.", b"\n..")
    for start in range(0, len(escaped), BUFFER_BYTES):
        connection.protocol.write(escaped[start : start + BUFFER_BYTES])
        await connection.writer.drain()


def _drop(answer: "asyncio.Future[SMTPResponse]") -> None:
    """Without this, asyncio would log the error of a reply that nobody waits for."""
    if not answer.cancel() and not answer.cancelled():
        answer.exception()


def _refusal(reply: SMTPResponse, what: str) -> Result:
    if not 400 <= reply.code < 600:
        raise SMTPResponseException(-1, "the reply makes no sense at this step")
    cause = Cause.RETRY if reply.code < 500 else Cause.PERMANENT
    return Result(cause, f"smtp_{reply.code}", f"the server answered {_codes(reply)} to {what}")


def _codes(reply: SMTPResponse) -> str:
    enhanced = _ENHANCED_CODE.match(reply.message)
    return f"{reply.code} {enhanced[0]}" if enhanced else str(reply.code)
