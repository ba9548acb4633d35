"""A real HTTP server on loopback that answers as a test tells it to, and counts what it did."""

import asyncio
import json
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self
from urllib.parse import parse_qs, quote


@dataclass(frozen=True)
class Reply:
    """How to answer one request. The receiver acts first, then waits for `delay` and `hold`, then answers."""

    status: int = 200
    _: KW_ONLY
    headers: Mapping[str, object] = field(default_factory=dict)
    body: bytes | str = b""
    delay: float = 0  # real seconds
    hold: threading.Event | None = None
    disconnect: bool = False  # close the connection instead of answering
    acts: bool | None = None  # whether the request has its effect; by default, when the status is 2xx


class _Headers(Mapping[str, str]):
    """Header values by name, in any case."""

    def __init__(self, lines: list[str]) -> None:
        self._fields: dict[str, tuple[str, str]] = {}
        for line in lines:
            name, _, value = line.partition(":")
            earlier = f"{self[name]}, " if name.lower() in self._fields else ""
            self._fields[name.lower()] = name, earlier + value.strip()

    def __getitem__(self, name: str) -> str:
        return self._fields[name.lower()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(dict(self))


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


class Receiver:
    """Listens at `url` from when it is made until it is closed, or its `with` block ends.

    `Receiver(429, 500)` gives those answers in turn. After them it asks `script`, or answers 200. A script runs on
    the server's only thread, so it should return a `Reply` with `delay` or `hold` rather than wait. What it raises
    is raised again by `wait_for` and `close`. With `dedupes`, the receiver acts once for each Idempotency-Key.
    """

    def __init__(
        self, *replies: int | Reply, script: Callable[[Received], int | Reply] | None = None, dedupes: bool = False
    ) -> None:
        self._replies = deque(_as_reply(reply) for reply in replies)
        self._script = script
        self._dedupes = dedupes
        self._requests: list[Received] = []
        self._effects: Counter[str | None] = Counter()
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._holds: dict[threading.Event, asyncio.Task[None]] = {}
        self._connections: set[asyncio.Task[None]] = set()

        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, args=(listener,), name="onceper-receiver", daemon=True)
        self._thread.start()

    @property
    def requests(self) -> list[Received]:
        """Every request so far, in order, lookups aside."""
        with self._changed:
            return self._requests.copy()

    @property
    def effects(self) -> Counter[str | None]:
        """How many times the receiver has acted so far, by Idempotency-Key."""
        with self._changed:
            return self._effects.copy()

    def answer(self, *replies: int | Reply) -> None:
        """Give these answers in turn, after any that are still to be given."""
        self._replies.extend(_as_reply(reply) for reply in replies)

    def happened(self, key: str) -> bool:
        with self._changed:
            return key in self._effects

    def lookup_url(self, key: str) -> str:
        """Where another process can ask `happened(key)`: a GET answers 200 for yes and 404 for no."""
        return f"{self.url}/lookup?key={quote(key, safe='')}"

    def wait_for(self, count: int, timeout: float = 10) -> list[Received]:
        """Wait until `count` requests have arrived, answered or not, and return all so far."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: self._error or len(self._requests) >= count, timeout)
            self._raise_script_error()
            if not arrived:
                raise TimeoutError(f"the receiver got {len(self._requests)} of {count} requests in {timeout} s")
            return self._requests.copy()

    def close(self) -> None:
        """Stop listening and drop every connection, held ones too."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
        self._raise_script_error()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _raise_script_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _run(self, listener: socket.socket) -> None:
        with listener, asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left at its end
            runner.run(self._listen(listener))

    async def _listen(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(self._accept, sock=listener, backlog=4096, limit=1 << 20)
        await self._closing.wait()
        self._loop.remove_reader(listener)
        while len(tasks := asyncio.all_tasks()) > 1:  # a connection just accepted is still being set up
            for task in tasks & {*self._connections, *self._holds.values()}:
                task.cancel()
            await asyncio.sleep(0)
        server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.transport.set_write_buffer_limits(0)
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):  # the client left, or spoke no HTTP
            while True:
                request = await _read(reader)
                reply = self._take(request)
                if reply.delay:
                    await asyncio.sleep(reply.delay)
                if reply.hold:
                    if reply.hold not in self._holds:
                        self._holds[reply.hold] = asyncio.create_task(self._watch(reply.hold))
                    await asyncio.shield(self._holds[reply.hold])
                if reply.disconnect:
                    return
                writer.write(_encode(reply, request.method))
                await writer.drain()
                if request.headers.get("Connection", "").lower() == "close":
                    return

    async def _watch(self, hold: threading.Event) -> None:
        """One poll for all the requests that an event holds: a thread apiece would not scale or stop."""
        while not hold.is_set():
            await asyncio.sleep(0.005)
        del self._holds[hold]

    def _take(self, request: Received) -> Reply:
        """Record a request, choose its reply and act, as one step to any thread that watches."""
        if request.method == "GET" and request.path.startswith("/lookup?"):
            key = parse_qs(request.path.partition("?")[2]).get("key", [""])[0]
            return Reply(200 if self.happened(key) else 404)
        with self._changed:
            self._requests.append(request)
            reply = self._choose(request)
            acts = 200 <= reply.status < 300 if reply.acts is None else reply.acts
            if acts and not (self._dedupes and request.key is not None and request.key in self._effects):
                self._effects[request.key] += 1
            self._changed.notify_all()
        return reply

    def _choose(self, request: Received) -> Reply:
        if self._replies:
            return self._replies.popleft()
        try:
            return _as_reply(self._script(request) if self._script else 200)
        except BaseException as error:  # pytest's own failures are not Exceptions
            self._error = self._error or error
            return Reply(500)


def _as_reply(reply: object) -> Reply:
    if isinstance(reply, Reply):
        return reply
    if isinstance(reply, int):
        return Reply(reply)
    raise TypeError(f"a reply is a status or a Reply, not {type(reply).__name__}; pass a function as script=")


async def _read(reader: asyncio.StreamReader) -> Received:
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode(errors="replace").split("\r\n")
    method, path, _ = first.split(" ")
    headers = _Headers(lines)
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
