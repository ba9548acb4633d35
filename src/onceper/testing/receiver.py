"""A real HTTP server on loopback that answers as a test tells it to, and counts what it did."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote

from onceper.delivery.response import Headers
from onceper.testing.server import Reply, ScriptedServer


@dataclass(frozen=True)
class Received:
    """One request, as it arrived."""

    method: str
    path: str  # with its query
    headers: Mapping[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def key(self) -> str | None:
        return self.headers.get("Idempotency-Key")


class Receiver(ScriptedServer[Received]):
    """Listens at `url` from when it is made until it is closed, or its `with` block ends.

    `Receiver(429, 500)` gives those answers in turn. After them it asks `script`, or answers 200. A script runs on
    the server's only thread, so it should return a `Reply` with `delay` or `hold` rather than wait. What it raises
    is raised again by `wait_for` and `close`. With `dedupes`, the receiver acts once for each Idempotency-Key.
    """

    _scheme = "http"

    def lookup_url(self, key: str) -> str:
        """Where another process can ask `happened(key)`: a GET answers 200 for yes and 404 for no."""
        return f"{self.url}/lookup?key={quote(key, safe='')}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.transport.set_write_buffer_limits(0)
        while True:
            request = await _read(reader)
            reply = self._look_up(request) or await self._answer(request)
            if reply.disconnect:
                return
            writer.write(_encode(reply, request.method))
            await writer.drain()
            if request.headers.get("Connection", "").lower() == "close":
                return

    def _look_up(self, request: Received) -> Reply | None:
        if request.method == "GET" and request.path.startswith("/lookup?"):
            key = parse_qs(request.path.partition("?")[2]).get("key", [""])[0]
            return Reply(200 if self.happened(key) else 404)
        return None


async def _read(reader: asyncio.StreamReader) -> Received:
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode(errors="replace").split("\r\n")
    method, path, _ = first.split(" ")
    headers = Headers(line.partition(":")[::2] for line in lines)
    if "Transfer-Encoding" not in headers:
        return Received(method, path, headers, await reader.readexactly(int(headers.get("Content-Length", 0))))
    chunks = []
    while size := int(await reader.readline(), 16):
        chunks.append((await reader.readexactly(size + 2))[:-2])
    await reader.readline()
    return Received(method, path, headers, b"".join(chunks))


def _encode(reply: Reply, method: str) -> bytes:
    body = reply.body.encode() if isinstance(reply.body, str) else reply.body
    headers = {"Content-Length": len(body), **{name.title(): value for name, value in reply.headers.items()}}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    bodiless = method == "HEAD" or reply.status in (204, 304)
    return f"HTTP/1.1 {reply.status:d} Scripted\r\n{lines}\r\n".encode() + (b"" if bodiless else body)
