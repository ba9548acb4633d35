"""How far one HTTP exchange has come, and what that says of its effect.

aiohttp's exceptions cannot tell whether a request left, so each exchange notes its own progress.
"""

import asyncio
import http.client
import io
import re
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from aiohttp import ClientHttpProxyError

from onceper.delivery import breaks
from onceper.delivery.addresses import Allowed, blocked
from onceper.delivery.headers import retry_after
from onceper.delivery.response import MAX_BODY_BYTES, Headers, Response
from onceper.model.client_errors import judge_status, refuses_client_certificate
from onceper.model.outcome import Cause, Result

_INTERIM_REPLIES = re.compile(rb"(?:HTTP/1\.\d 1\d\d\b.*?\r?\n\r?\n)*+", re.S)
_STATUS_LINE = re.compile(rb"HTTP/1\.\d ([2-9]\d\d)(?: [^\n]*)?\r?\n")


class Stop(Exception):
    """Ends an exchange in a way that aiohttp does not answer by sending again. Its text or its cause says why."""


@dataclass(slots=True)
class Exchange:
    origin: str
    deadline: float
    allowed: Allowed
    may_start: Callable[[], bool]
    monotonic: Callable[[], float]
    through_proxy: bool = False
    refused: str | None = None  # an address that we would not connect to
    dialled: bool = False
    withheld: bool = False
    left: bool = False
    heard: bytes = b""  # the reply as it came, until aiohttp has read its headers
    status: int | None = None
    after: float | None = None
    # Only for `on_response`.
    headers: Iterable[tuple[str, str]] = ()
    body: bytes = b""
    body_is_whole: bool = False

    def check(self) -> None:
        """Stop unless the request may still leave. Called only while no byte has."""
        self.left = False
        if not self.may_start() or self.monotonic() >= self.deadline:
            self.withheld = True
            raise Stop

    def leave(self) -> None:
        self.check()
        self.left = True

    def read_leniently(self) -> None:
        """aiohttp gives up on a reply with two lengths, or with more body than it should have. Its status stands."""
        interim = _INTERIM_REPLIES.match(self.heard)
        final = self.heard[interim.end() if interim else 0 :]
        if not (status_line := _STATUS_LINE.match(final)):
            return
        self.status = int(status_line[1])
        stand_in: Any = SimpleNamespace(makefile=lambda mode: io.BytesIO(final))
        with suppress(http.client.HTTPException, ValueError), http.client.HTTPResponse(stand_in) as reply:
            reply.begin()
            self.headers, self.after = reply.getheaders(), retry_after(reply.getheader("Retry-After"), time.time())
            self.body = reply.read(MAX_BODY_BYTES + 1)
            self.body_is_whole = not (reply.length or reply.will_close)

    def response(self, status: int) -> Response:
        headers, body = Headers(self.headers), self.body
        is_whole = self.body_is_whole
        if headers.get("Content-Encoding", "").lower() in ("gzip", "deflate"):
            unpacking = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which reads the header of either
            with suppress(zlib.error):
                body = unpacking.decompress(body, MAX_BODY_BYTES + 1)
            is_whole = unpacking.eof
        return Response(status, headers, body[:MAX_BODY_BYTES], is_whole and len(body) <= MAX_BODY_BYTES)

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
        is_our_certificate = not self.heard and any(map(refuses_client_certificate, breaks.causes(error)))
        why = breaks.in_words(error)
        if isinstance(error, Stop) and not is_our_certificate:
            why = str(error) or breaks.in_words(error.__cause__ or error)
        if self.left and not is_our_certificate:
            return Result(Cause.DOUBT, "disconnect", f"the request left, and no reply could be read: {why}")
        if self.refused and not self.dialled:
            return blocked(self.refused)
        if isinstance(error, ClientHttpProxyError):
            why = f"it answered {error.status}"
        way = " through the proxy" if self.through_proxy else ""
        return Result(Cause.UNREACHABLE, "connect", f"no connection was made{way}: {why}")


current: ContextVar[Exchange] = ContextVar("exchange")
