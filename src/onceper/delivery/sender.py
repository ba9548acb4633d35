"""One HTTP exchange, and what can be known of it afterwards.

aiohttp's exceptions cannot tell whether a request left, and their text holds URLs and reply bytes. So each
exchange notes its own progress, and of an exception only the class name and the error number are kept.
"""

import asyncio
import math
import os
import socket
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection
from yarl import URL

from onceper.delivery.addresses import Allowed, blocked
from onceper.delivery.headers import retry_after, signature_headers
from onceper.delivery.request import Request
from onceper.model.client_errors import judge_status
from onceper.model.outcome import Cause, Result

# A request written to a connection that the receiver is closing is in doubt. Servers close idle ones from 2 s on.
KEEP_ALIVE = 1.0
# A reply's body is read only so that its connection can be used again, which is worth this much and no more.
BODY_BYTES = 64 * 1024
BODY_SECONDS = 0.25


class _Stop(Exception):
    """Ends an exchange in a way that aiohttp does not answer by sending again."""


@dataclass(slots=True)
class _Exchange:
    deadline: float
    allowed: Allowed
    may_start: Callable[[], bool]
    monotonic: Callable[[], float]
    refused: str | None = None  # an address that we would not connect to
    dialled: bool = False
    withheld: bool = False
    left: bool = False
    status: int | None = None
    after: float | None = None

    def check(self) -> None:
        """Stop unless the request may still leave. Called only while no byte has."""
        self.left = False
        if not self.may_start() or self.monotonic() >= self.deadline:
            self.withheld = True
            raise _Stop

    def leave(self) -> None:
        self.check()
        self.left = True

    def answer(self, status: int, retry_on: frozenset[int], host: str) -> Result:
        cause = judge_status(status, self.after is not None, retry_on)
        if cause is Cause.OK:
            return Result(cause, host=host)
        note = "; redirects are not followed" if 300 <= status < 400 else ""
        return Result(cause, f"http_{status}", f"the receiver answered {status}{note}", self.after, host=host)

    def failure(self, error: BaseException) -> Result:
        """What an exchange that got no status came to."""
        if self.withheld:
            return Result(Cause.UNSTARTED)
        if isinstance(error, asyncio.CancelledError):
            return Result(Cause.STOPPED if self.left else Cause.UNSTARTED)
        if self.left and isinstance(error, TimeoutError):
            return Result(Cause.DOUBT, "timeout", "the request left, and no reply came by the deadline")
        if self.left:
            return Result(Cause.DOUBT, "disconnect", f"the request left, and no reply could be read: {_name(error)}")
        if self.refused and not self.dialled:
            return blocked(self.refused)
        return Result(Cause.UNREACHABLE, "connect", f"no connection was made: {_name(error)}")


_current: ContextVar[_Exchange] = ContextVar("exchange")


def _name(error: BaseException) -> str:
    if isinstance(error, _Stop):
        return str(error)
    if type(error) in (aiohttp.ClientConnectorError, aiohttp.ClientOSError) and (number := getattr(error, "errno", 0)):
        return os.strerror(number)
    return type(error).__name__


def _open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Called for each address tried, after DNS, so a name cannot resolve one way for us and another for the socket."""
    family, kind, protocol, _, (ip, *_) = address
    exchange = _current.get()
    if not exchange.allowed.permits(ip):
        exchange.refused = ip
        raise PermissionError
    exchange.dialled = True
    return socket.socket(family, kind, protocol)


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """No byte of a request is written before this returns, and the first may be right after."""
        connection = await super().connect(*args, **kwargs)
        try:
            _current.get().leave()
        except _Stop:
            connection.close()
            raise
        return connection


class _Body(aiohttp.Payload):
    """Checks once more: headers wait for the body, which Python 3.11 writes a turn of the event loop later."""

    def __init__(self, body: bytes) -> None:
        super().__init__(body, content_type="application/octet-stream")
        self._body = body

    @property
    def size(self) -> int:
        return len(self._body)

    @property
    def autoclose(self) -> bool:
        return True

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._body.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        _current.get().leave()
        await writer.write(self._body)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _Stop(_name(error)) from None  # on these two, aiohttp would repeat a PUT or a DELETE


async def _discard_body(response: aiohttp.ClientResponse) -> None:
    async with asyncio.timeout(BODY_SECONDS):
        size = 0
        while size <= BODY_BYTES and (chunk := await response.content.readany()):
            size += len(chunk)


def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(limit=0, keepalive_timeout=KEEP_ALIVE, socket_factory=_open_socket),
        headers={"User-Agent": "onceper"},
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        max_field_size=64 * 1024,  # a header that is too long to read would put an accepted request in doubt
        middlewares=(_send_once,),
    )


class Sender:
    """Sends requests from one event loop, over a pool of connections for each `Allowed`."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._sessions: dict[Allowed, aiohttp.ClientSession] = {}

    async def send(
        self,
        request: Request,
        *,
        key: str,
        deadline: float,
        allowed: Allowed,
        retry_on: frozenset[int],
        may_start: Callable[[], bool],
    ) -> Result:
        """Send at most once, by `deadline` on the monotonic clock. Never raises, even when cancelled."""
        exchange = _Exchange(deadline, allowed, may_start, self._monotonic)
        token = _current.set(exchange)
        try:
            await self._run(exchange, request, key)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
                task.uncancel()
            if exchange.status is None:
                return exchange.failure(error)._replace(host=request.host)
        finally:
            _current.reset(token)
        assert exchange.status is not None
        return exchange.answer(exchange.status, retry_on, request.host)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def _run(self, exchange: _Exchange, request: Request, key: str) -> None:
        seconds = exchange.deadline - self._monotonic()
        exchange.check()
        session = self._sessions.get(exchange.allowed)
        if session is None:
            session = self._sessions[exchange.allowed] = _new_session()
        headers = {**request.headers, "Idempotency-Key": key}
        if request.signing_keys:
            headers |= signature_headers(request.signing_keys, key, request.body)
        async with asyncio.timeout(exchange.deadline - self._monotonic()):
            response = await session.request(
                request.method,
                URL(request.url, encoded=True),
                data=_Body(request.body) if request.body else None,
                headers=headers,
                allow_redirects=False,
                # A slow connection fails while that is still safe, and leaves the receiver half of the time.
                timeout=aiohttp.ClientTimeout(connect=seconds / 2, ceil_threshold=math.inf),
            )
            try:
                exchange.status = response.status
                exchange.after = retry_after(response.headers.get("Retry-After"), time.time())
                if not response.content.is_eof():
                    await _discard_body(response)
            finally:
                response.release()  # closes the connection if any of the body is still to come
