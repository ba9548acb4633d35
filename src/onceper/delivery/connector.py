"""aiohttp's pool of connections, made to ask the current exchange before anything leaves, and to tell it what comes."""

import functools
import socket
import time
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from onceper.delivery.exchange import Exchange, Stop, current
from onceper.delivery.response import MAX_BODY_BYTES

WARY_SECONDS = 3600  # for how long no connection is used twice, to an origin that has spoiled one
MAX_WARY = 10_000


class Wary:
    """The origins that close an idle connection sooner than we do, or send more than their reply.

    A request on such a connection ends in doubt although nobody has read it.
    """

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, origin: str) -> None:
        self._until.pop(origin, None)
        self._until[origin] = time.monotonic() + WARY_SECONDS
        if len(self._until) > MAX_WARY:
            del self._until[next(iter(self._until))]

    def __contains__(self, origin: str) -> bool:
        return origin in self._until and time.monotonic() < self._until[origin]


class _Protocol(ResponseHandler):
    def __init__(self, wary: Wary, keep_alive: float, **options: Any) -> None:
        super().__init__(**options)
        self.exchange: Exchange | None = None  # the latest
        self.has_answered = False
        self.active_at = 0.0
        self._wary = wary
        self._keep_alive = keep_alive

    def data_received(self, data: bytes) -> None:
        exchange = self.exchange
        if exchange and exchange.status is None and len(exchange.heard) <= 2 * MAX_BODY_BYTES:
            exchange.heard += data
        self.has_answered, self.active_at = exchange is not None, time.monotonic()
        super().data_received(data)
        if exchange and self.exception():
            self._wary.add(exchange.origin)

    def eof_received(self) -> None:
        self._note_close()
        super().eof_received()

    def connection_lost(self, exc: BaseException | None) -> None:
        if exc:
            self._note_close()
        self.exchange = None
        super().connection_lost(exc)

    def _note_close(self) -> None:
        """A close that the receiver has announced does no harm, nor does one after we would have closed ourselves."""
        is_early = time.monotonic() <= self.active_at + self._keep_alive
        if self.exchange and self.has_answered and is_early and not self.should_close:
            self._wary.add(self.exchange.origin)


class Connector(aiohttp.TCPConnector):
    def __init__(self, wary: Wary, keep_alive: float) -> None:
        super().__init__(limit=0, keepalive_timeout=keep_alive, socket_factory=_open_socket)
        self._factory: Any = functools.partial(_Protocol, wary, keep_alive, loop=self._loop)
        self._wary = wary

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """No byte of a request is written before this returns, and the first may be right after."""
        exchange = current.get()
        while True:
            connection = await super().connect(*args, **kwargs)
            protocol = connection.protocol
            assert isinstance(protocol, _Protocol)
            if exchange.origin not in self._wary:
                break
            if not protocol.has_answered:
                protocol.force_close()
                break
            connection.close()
        protocol.exchange, protocol.active_at = exchange, time.monotonic()
        try:
            exchange.leave()
        except Stop:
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
