"""aiohttp's pool of connections, made to ask the current exchange before anything leaves, and to tell it what comes."""

import asyncio
import functools
import socket
import time
from collections.abc import Hashable
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from onceper.delivery.breaks import WANTS_CERTIFICATE
from onceper.delivery.exchange import Exchange, Stop, current
from onceper.delivery.response import MAX_BODY_BYTES

REMEMBER_SECONDS = 3600
MOST_REMEMBERED = 10_000
VERDICT_SECONDS = 0.2  # for a TLS 1.3 server to refuse our certificate, beyond the time that connecting took


class Remembered:
    """A set that forgets."""

    def __init__(self) -> None:
        self._until: dict[Hashable, float] = {}

    def add(self, item: Hashable) -> None:
        self.discard(item)
        self._until[item] = time.monotonic() + REMEMBER_SECONDS
        if len(self._until) > MOST_REMEMBERED:
            del self._until[next(iter(self._until))]

    def discard(self, item: Hashable) -> None:
        self._until.pop(item, None)

    def __contains__(self, item: Hashable) -> bool:
        return item in self._until and time.monotonic() < self._until[item]


class Experience:
    """What a worker has learnt of origins, so that no request ends in doubt although nobody has read it."""

    def __init__(self) -> None:
        self.spoil_connections = Remembered()  # they close an idle one sooner than we do, or send more than their reply
        self.accept_our_certificate = Remembered()  # or our lack of one


class _Protocol(ResponseHandler):
    def __init__(self, experience: Experience, keep_alive: float, **options: Any) -> None:
        super().__init__(**options)
        self.exchange: Exchange | None = None  # the latest
        self.identity: Hashable = None  # the origin, and the TLS context that it was reached with
        self.has_answered = False
        self.active_at = 0.0
        self._experience = experience
        self._keep_alive = keep_alive

    def data_received(self, data: bytes) -> None:
        if exchange := self.exchange:
            if exchange.status is None and len(exchange.heard) <= 2 * MAX_BODY_BYTES:
                exchange.heard += data
            if not self.has_answered:
                self._experience.accept_our_certificate.add(self.identity)
            self.has_answered, self.active_at = True, time.monotonic()
        super().data_received(data)
        if exchange and self.exception():
            self._experience.spoil_connections.add(exchange.origin)

    def eof_received(self) -> None:
        self._note_close()
        super().eof_received()

    def connection_lost(self, exc: BaseException | None) -> None:
        if exc:
            self._note_close()
        if not self.has_answered:
            self._experience.accept_our_certificate.discard(self.identity)
        self.exchange = None
        super().connection_lost(exc)

    async def await_verdict(self, seconds: float) -> None:
        """Under TLS 1.3 the server judges our certificate after our side of the handshake has ended.

        Its refusal is often a bare close, which would leave a request in doubt. A session ticket is its consent.
        """
        tls = self.transport and self.transport.get_extra_info("ssl_object")
        if not tls or tls.version() != "TLSv1.3":
            return
        give_up, pause = time.monotonic() + seconds, 0.001
        while self.is_connected() and not (tls.session and tls.session.has_ticket) and time.monotonic() < give_up:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.02)
        if not self.is_connected():
            raise Stop(f"it broke off the TLS handshake, as if {WANTS_CERTIFICATE}") from self.exception()

    def _note_close(self) -> None:
        """A close that the receiver has announced does no harm, nor does one after we would have closed ourselves."""
        is_early = time.monotonic() <= self.active_at + self._keep_alive
        if self.exchange and self.has_answered and is_early and not self.should_close:
            self._experience.spoil_connections.add(self.exchange.origin)


class Connector(aiohttp.TCPConnector):
    def __init__(self, experience: Experience, keep_alive: float) -> None:
        super().__init__(limit=0, keepalive_timeout=keep_alive, socket_factory=_open_socket)
        self._factory: Any = functools.partial(_Protocol, experience, keep_alive, loop=self._loop)
        self._experience = experience

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        """No byte of a request is written before this returns, and the first may be right after."""
        exchange, began = current.get(), time.monotonic()
        while True:
            connection = await super().connect(req, *args, **kwargs)
            protocol = connection.protocol
            assert isinstance(protocol, _Protocol)
            if exchange.origin not in self._experience.spoil_connections:
                break
            if not protocol.has_answered:
                protocol.force_close()
                break
            connection.close()
        try:
            protocol.identity = exchange.origin, id(req.ssl)
            if not protocol.has_answered and protocol.identity not in self._experience.accept_our_certificate:
                time_left = exchange.deadline - exchange.monotonic()
                await protocol.await_verdict(min(VERDICT_SECONDS + time.monotonic() - began, time_left / 4))
            protocol.exchange, protocol.active_at = exchange, time.monotonic()
            exchange.leave()
        except BaseException:
            connection.close()
            raise
        return connection


def _open_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Called for each address tried, after DNS, so a name cannot resolve one way for us and another for the socket."""
    family, kind, protocol, _, (ip, *_) = address
    exchange = current.get()
    if not (exchange.through_proxy or exchange.allowed.permits(ip)):
        exchange.refused = ip
        raise PermissionError
    exchange.dialled = True
    return socket.socket(family, kind, protocol)
