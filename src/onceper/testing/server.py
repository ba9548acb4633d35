"""What `Receiver` and `Mailbox` share: a server on loopback that answers as a test tells it to, and counts."""

import asyncio
import socket
import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, Protocol, Self, TypeVar

# The client has left, or does not speak the protocol.
_CLIENT_ERRORS = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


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


class _Keyed(Protocol):
    @property
    def key(self) -> str | None: ...


T = TypeVar("T", bound=_Keyed)


class ScriptedServer(ABC, Generic[T]):
    _scheme: str

    def __init__(
        self, *replies: int | Reply, script: Callable[[T], int | Reply] | None = None, dedupes: bool = False
    ) -> None:
        self._replies = deque(_as_reply(reply) for reply in replies)
        self._script = script
        self._dedupes = dedupes
        self._requests: list[T] = []
        self._acted_on: list[T] = []
        self._effects: Counter[str | None] = Counter()
        self._error: BaseException | None = None
        self._changed = threading.Condition()
        self._holds: dict[threading.Event, asyncio.Task[None]] = {}
        self._connections: set[asyncio.Task[None]] = set()

        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"{self._scheme}://127.0.0.1:{listener.getsockname()[1]}"
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, args=(listener,), name="onceper-receiver", daemon=True)
        self._thread.start()

    @property
    def requests(self) -> list[T]:
        """Every request so far, in order, lookups aside."""
        with self._changed:
            return self._requests.copy()

    @property
    def effects(self) -> Counter[str | None]:
        """How many times the receiver has acted so far, by key."""
        with self._changed:
            return self._effects.copy()

    def answer(self, *replies: int | Reply) -> None:
        """Give these answers in turn, after any that are still to be given."""
        self._replies.extend(_as_reply(reply) for reply in replies)

    def happened(self, key: str) -> bool:
        with self._changed:
            return key in self._effects

    def wait_for(self, count: int, timeout: float = 10) -> list[T]:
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

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        serving = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(serving)
        try:
            with suppress(asyncio.CancelledError, *_CLIENT_ERRORS):
                await serving
        finally:
            self._connections.discard(serving)
            writer.transport.abort()
            with suppress(OSError):
                await writer.wait_closed()  # This reads a reset, which asyncio might otherwise log as never retrieved.

    @abstractmethod
    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Speak the protocol on one connection."""

    async def _answer(self, request: T) -> Reply:
        """Take a request, and return its reply when that is due."""
        reply = self._take(request)
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if reply.hold:
            if reply.hold not in self._holds:
                self._holds[reply.hold] = asyncio.create_task(self._watch(reply.hold))
            await asyncio.shield(self._holds[reply.hold])
        return reply

    async def _watch(self, hold: threading.Event) -> None:
        """One poll for all the requests that an event holds: a thread apiece would not scale or stop."""
        while not hold.is_set():
            await asyncio.sleep(0.005)
        del self._holds[hold]

    def _take(self, request: T) -> Reply:
        """Record a request, choose its reply and act, as one step to any thread that watches."""
        with self._changed:
            self._requests.append(request)
            reply = self._choose(request)
            acts = 200 <= reply.status < 300 if reply.acts is None else reply.acts
            if acts and not (self._dedupes and request.key is not None and request.key in self._effects):
                self._effects[request.key] += 1
                self._acted_on.append(request)
            self._changed.notify_all()
        return reply

    def _choose(self, request: T) -> Reply:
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
