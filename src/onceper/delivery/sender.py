"""Sends one HTTP request, and reads its reply."""

import asyncio
import math
import socket
import time
from collections.abc import Callable

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from onceper.delivery.addresses import Allowed
from onceper.delivery.connector import Connector, Experience
from onceper.delivery.exchange import Exchange, Stop, current
from onceper.delivery.headers import retry_after, signature_headers
from onceper.delivery.request import Request
from onceper.delivery.response import MAX_BODY_BYTES, Response
from onceper.model.outcome import Result

# A request written to a connection that the receiver is closing is in doubt. Most close idle ones from 2 s on.
KEEP_ALIVE = 1.0
# Without `on_response`, a body is read only so that its connection can be used again, which is worth this much.
BODY_BYTES = 64 * 1024
BODY_SECONDS = 0.25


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
        current.get().leave()
        await writer.write(self._body)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise Stop from error  # on these two, aiohttp would repeat a PUT or a DELETE


async def _discard_body(response: aiohttp.ClientResponse) -> None:
    async with asyncio.timeout(BODY_SECONDS):
        size = 0
        while size <= BODY_BYTES and (chunk := await response.content.readany()):
            size += len(chunk)


async def _read_body(response: aiohttp.ClientResponse, exchange: Exchange) -> None:
    exchange.headers, body = list(response.headers.items()), bytearray()
    try:
        while len(body) <= MAX_BODY_BYTES and (chunk := await response.content.readany()):
            body += chunk
        exchange.body_is_whole = len(body) <= MAX_BODY_BYTES
    finally:
        exchange.body = bytes(body)


def _promises_a_forbidden_body(response: aiohttp.ClientResponse) -> bool:
    """Those bytes would be taken for the start of the connection's next reply."""
    if response.status not in (204, 304):
        return False
    return response.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in response.headers


async def _check_target(exchange: Exchange, url: URL) -> None:
    """A proxy resolves the name itself and may take any of its addresses, so each of them must be allowed."""
    found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    for *_, (ip, *_) in found:
        if not exchange.allowed.permits(str(ip)):
            exchange.refused = str(ip)
            raise Stop


class Sender:
    """Sends requests from one event loop, over a pool of connections for each `Allowed`."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._sessions: dict[Allowed, aiohttp.ClientSession] = {}
        self._experience = Experience()

    async def send(
        self,
        request: Request,
        *,
        key: str,
        deadline: float,
        allowed: Allowed,
        retry_on: frozenset[int],
        may_start: Callable[[], bool],
        take_response: Callable[[Response], None] | None = None,
    ) -> Result:
        """Send at most once, by `deadline` on the monotonic clock. Never raises, even when cancelled."""
        exchange = Exchange(request.origin, deadline, allowed, may_start, self._monotonic, bool(request.proxy))
        token = current.set(exchange)
        try:
            await self._run(exchange, request, key, reads_body=take_response is not None)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
                task.uncancel()
            if exchange.status is None and exchange.left:
                exchange.read_leniently()
            if exchange.status is None:
                return exchange.failure(error)._replace(host=request.host)
        finally:
            current.reset(token)
        assert exchange.status is not None
        if take_response:
            take_response(exchange.response(exchange.status))
        return exchange.answer(exchange.status, retry_on, request.host)

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session(self, allowed: Allowed) -> aiohttp.ClientSession:
        if allowed not in self._sessions:
            self._sessions[allowed] = aiohttp.ClientSession(
                connector=Connector(self._experience, KEEP_ALIVE),
                headers={"User-Agent": "onceper", "Accept-Encoding": "gzip, deflate"},
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                max_field_size=64 * 1024,
                middlewares=(_send_once,),
            )
        return self._sessions[allowed]

    async def _run(self, exchange: Exchange, request: Request, key: str, *, reads_body: bool) -> None:
        exchange.check()
        session, url = self._session(exchange.allowed), URL(request.url, encoded=True)
        headers = request.headers_with(key)
        if request.signing_keys:
            headers |= signature_headers(request.signing_keys, key, request.body)
        # A slow connection fails while that is still safe, and leaves the receiver half of the time.
        to_connect = (exchange.deadline - self._monotonic()) / 2
        if request.proxy and not exchange.allowed.everything:
            to_connect /= 2
            await asyncio.wait_for(_check_target(exchange, url), to_connect)
        async with asyncio.timeout(exchange.deadline - self._monotonic()):
            response = await session.request(
                request.method,
                url,
                data=_Body(request.body) if request.body else None,
                headers=headers,
                allow_redirects=False,
                ssl=request.tls or True,
                proxy=request.proxy,
                timeout=aiohttp.ClientTimeout(connect=to_connect, ceil_threshold=math.inf),
            )
            try:
                exchange.status = response.status
                exchange.after = retry_after(response.headers.get("Retry-After"), time.time())
                if _promises_a_forbidden_body(response):
                    self._experience.spoil_connections.add(request.origin)
                if reads_body:
                    await _read_body(response, exchange)
                elif not response.content.is_eof():
                    await _discard_body(response)
            finally:
                response.release()  # closes the connection if any of the body is still to come
