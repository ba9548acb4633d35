"""Opens connections to mail servers, and keeps them for the next message."""

import asyncio
import socket
import ssl
import sys
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

import aiohappyeyeballs
from aiosmtplib import SMTP, SMTPException, SMTPHeloError

from onceper.delivery.addresses import Allowed, blocked
from onceper.delivery.email import Server
from onceper.engine.runtime import Runtime
from onceper.model.outcome import Cause, Result

# A connection that the server has closed meanwhile costs only a new one, since nothing is in doubt before the dot.
KEEP_ALIVE = 5.0
BUFFER_BYTES = 64 * 1024
_TCP_NOTSENT_LOWAT = {"linux": 25, "darwin": 0x201}  # Some builds of Python, such as conda-forge's, lack the name.


class Route(NamedTuple):
    """All that a connection was opened under. It is used again only under the same."""

    server: Server
    tls: ssl.SSLContext | None
    allowed: Allowed


class Unusable(Exception):
    """This server can never take the message."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Connection:
    def __init__(self, route: Route, client: SMTP) -> None:
        assert client.protocol and isinstance(client.transport, asyncio.Transport)
        self.route = route
        self.client = client
        self.protocol = client.protocol
        self.writer = asyncio.StreamWriter(client.transport, client.protocol, None, asyncio.get_running_loop())
        self.writer.transport.set_write_buffer_limits(BUFFER_BYTES)
        self.expiry: asyncio.TimerHandle | None = None  # while it is idle

    def quit(self) -> None:
        """The answer is not worth waiting for."""
        with suppress(SMTPException):
            self.protocol.write(b"QUIT\r\n")
        self.client.close()

    def abort(self) -> None:
        """Whatever has not left yet never will."""
        if self.client.is_connected:
            self.writer.transport.abort()
        self.client.close()


class Pool:
    """Used on the sending loop alone."""

    def __init__(self, runtime: Runtime) -> None:
        self._idle: dict[str, list[Connection]] = {}  # by origin, the longest idle first
        self._own_name: str | None = None
        self._default_tls: ssl.SSLContext | None = None

    def take(self, route: Route) -> Connection | None:
        idle = self._idle.get(route.server.origin, [])
        for connection in reversed(idle):
            if connection.route == route and connection.client.is_connected:
                self._remove(connection)
                return connection
        if idle:  # Servers limit a client's connections, so one that is of no use makes way for the new one.
            self._expire(idle[0])
        return None

    def keep(self, connection: Connection) -> None:
        connection.expiry = asyncio.get_running_loop().call_later(KEEP_ALIVE, self._expire, connection)
        self._idle.setdefault(connection.route.server.origin, []).append(connection)

    async def open(self, route: Route) -> Connection:
        """Connect, secure the connection and log in."""
        server, from_the_start = route.server, route.server.scheme == "smtps"
        self._own_name = self._own_name or await asyncio.to_thread(socket.getfqdn)
        tls = await self._context(route) if from_the_start else None
        sock = await _dial(server, route.allowed)
        client = SMTP(
            sock=sock,
            hostname=server.name,
            local_hostname=self._own_name,
            use_tls=from_the_start,
            start_tls=False,
            tls_context=tls,
            timeout=None,
        )
        try:
            is_loopback = _is_loopback(sock)
            await client.connect()
            await _greet(client)
            if not from_the_start and client.supports_extension("starttls"):
                await client.starttls(tls_context=await self._context(route))
                await _greet(client)
            elif server.user and not (from_the_start or is_loopback):
                why = "the server offers no STARTTLS, so the password was not sent: try smtps://"
                raise Unusable(Result(Cause.PERMANENT, "no_tls", why))
            if server.user:
                await _log_in(client, server)
            return Connection(route, client)
        except BaseException:
            client.close()
            raise

    async def close(self) -> None:
        for connection in [connection for idle in self._idle.values() for connection in idle]:
            self._expire(connection)

    async def _context(self, route: Route) -> ssl.SSLContext:
        if route.tls:
            return route.tls
        self._default_tls = self._default_tls or await asyncio.to_thread(ssl.create_default_context)
        return self._default_tls

    def _expire(self, connection: Connection) -> None:
        self._remove(connection)
        connection.quit()

    def _remove(self, connection: Connection) -> None:
        if connection.expiry:
            connection.expiry.cancel()
        origin = connection.route.server.origin
        self._idle[origin].remove(connection)
        if not self._idle[origin]:
            del self._idle[origin]


async def _dial(server: Server, allowed: Allowed) -> socket.socket:
    """The name is resolved once, so it cannot give one address to the guard and another to the socket."""
    found = await asyncio.get_running_loop().getaddrinfo(server.name, server.port, type=socket.SOCK_STREAM)
    permitted = [address for address in found if allowed.permits(str(address[4][0]))]
    if not permitted:
        raise Unusable(blocked(str(found[0][4][0])))
    sock = await aiohappyeyeballs.start_connection(permitted, happy_eyeballs_delay=0.25)
    # The kernel would otherwise take megabytes at once, and a break in mid-body would seem to come after the dot.
    with suppress(KeyError, OSError):
        sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT[sys.platform], BUFFER_BYTES)
    return sock


def _is_loopback(sock: socket.socket) -> bool:
    return ip_address(sock.getpeername()[0]).is_loopback


async def _greet(client: SMTP) -> None:
    try:
        await client.ehlo()
    except SMTPHeloError as error:
        if error.code < 500:
            raise
        await client.helo()


async def _log_in(client: SMTP, server: Server) -> None:
    if not client.supported_auth_methods:
        why = "the server's URL has a login, and the server offers none of PLAIN, LOGIN and CRAM-MD5"
        raise Unusable(Result(Cause.PERMANENT, "no_login", why))
    await client.login(server.user, server.password)
