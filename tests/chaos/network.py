"""The loopback servers of a run: the receiver, its mail server, and a proxy in front of the database."""

import asyncio
import random
import re
import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from tests.chaos.app import TIMEOUT

IDLE_SECONDS = 2  # as gunicorn, the quickest of the common servers
STALL_SECONDS = 0.3


class Server:
    """Runs `serve` for each connection, on a thread of its own."""

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self.loop, self._closing, self._tasks = asyncio.new_event_loop(), asyncio.Event(), set()
        self._thread = threading.Thread(target=self._run, args=[listener], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self, listener):
        async def listen():
            server = await asyncio.start_server(self._accept, sock=listener, backlog=1024)
            await self._closing.wait()
            server.close()

        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(listen())

    def _accept(self, reader, writer):
        async def served():
            try:
                with suppress(OSError, EOFError):
                    await self.serve(reader, writer)
            finally:
                writer.close()

        self._tasks.add(task := asyncio.create_task(served()))
        task.add_done_callback(self._tasks.discard)


class Effect(NamedTuple):
    pid: int
    built: float  # when the handler made the request, on the host's monotonic clock
    arrived: float


class Behaviour(NamedTuple):
    weight: int
    status: int | None  # None hangs up
    acts_after: float | None
    answers_after: float = 0


BEHAVIOURS = [
    Behaviour(970, 200, 0),
    Behaviour(6, 429, None),
    Behaviour(4, 500, 0),
    Behaviour(4, 500, None),
    Behaviour(4, None, 0),
    Behaviour(4, None, None),
    Behaviour(4, 504, TIMEOUT / 2),  # a gateway gives up while the work goes on behind it
    Behaviour(4, 200, 0, TIMEOUT + 0.5),
]


class Receiver(Server):
    """It shares no code with onceper. It drops repeats of an Idempotency-Key for the kind `deduped` alone."""

    def __init__(self, seed):
        self.ledger = defaultdict(list)  # each job's effects
        self.requests = Counter()
        self.heard = {}  # when each process last built a delivery that arrived
        self.stalls = []  # the spans in which it could read nothing, since this process was busy or had no core
        self._seed = seed
        self._seen = set()

    def __enter__(self):
        super().__enter__().loop.call_soon_threadsafe(self._beat, time.monotonic())
        return self

    def _beat(self, last):
        if (now := time.monotonic()) > last + STALL_SECONDS:
            self.stalls.append((last, now))
        self.loop.call_later(STALL_SECONDS / 10, self._beat, now)

    async def serve(self, reader, writer):
        while True:
            async with asyncio.timeout(IDLE_SECONDS):
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                await reader.readexactly(int(headers.get("content-length", 0)))
            method, path, _ = first.split()
            status = await self.post(headers) if method == "POST" else await self._look_up(unquote(path[1:]))
            if status is None:
                return
            writer.write(f"HTTP/1.1 {status} Chaos\r\nContent-Length: 0\r\n\r\n".encode())

    async def _look_up(self, job):
        """After a stall of this process, the requests that have been waiting are read first."""
        for _ in range(10):
            await asyncio.sleep(0.001)
        return 200 if job in self.ledger else 404

    async def post(self, headers):
        job, effect = headers["job"], Effect(int(headers["pid"]), float(headers["built"]), time.monotonic())
        self.requests[job] += 1
        if job.startswith("tick:"):
            self.ledger[job].append(effect)
            return 200
        self.heard[effect.pid] = effect.built
        dice = random.Random(f"{self._seed} {job} {self.requests[job]}")
        [behaviour] = dice.choices(BEHAVIOURS, [one.weight for one in BEHAVIOURS])
        if behaviour.acts_after:
            self.loop.call_later(behaviour.acts_after, self._act, job, headers.get("idempotency-key"), effect)
        elif behaviour.acts_after is not None:
            self._act(job, headers.get("idempotency-key"), effect)
        await asyncio.sleep(behaviour.answers_after or dice.uniform(0, 0.04))
        return behaviour.status

    def _act(self, job, key, effect):
        if not (job.startswith("deduped:") and key in self._seen):
            self.ledger[job].append(effect)
        self._seen.add(key)


class MailServer(Server):
    """It hands each message to the receiver. SMTP has no reply that leaves doubt, so for those it hangs up."""

    def __init__(self, receiver):
        self._receiver = receiver

    async def serve(self, reader, writer):
        answer = "220 Chaos"
        while answer:
            writer.write(f"{answer}\r\n".encode())
            async with asyncio.timeout(IDLE_SECONDS):
                command = (await reader.readuntil(b"\r\n"))[:4].upper()
            answer = await self._take_message(reader, writer) if command == b"DATA" else "250 OK"

    async def _take_message(self, reader, writer):
        writer.write(b"354 Go on\r\n")
        head = (await reader.readuntil(b"\r\n.\r\n")).decode().partition("\r\n\r\n")[0]
        headers = {name.lower(): value for name, value in re.findall(r"^([\w-]+): (.*)\r$", head, re.MULTILINE)}
        posting = asyncio.run_coroutine_threadsafe(self._receiver.post(headers), self._receiver.loop)
        return {200: "250 OK", 429: "451 Later"}.get(await asyncio.wrap_future(posting))


class Proxy(Server):
    def __init__(self, target):
        self._target = target
        self._links = set()  # the writers at both ends of each connection that still carries bytes
        self._swallowing = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    def cut(self):
        self.loop.call_soon_threadsafe(lambda: [end.transport.abort() for link in self._links for end in link])

    def delay(self, on):
        """Hold all bytes, and then deliver them, even those of a client that has since given up."""
        self.loop.call_soon_threadsafe(self._flowing.clear if on else self._flowing.set)

    def blackhole(self, on):
        """A connection that is open while this is on never carries another byte, nor the news that one end closed."""

        def switch():
            self._swallowing = on
            if on:
                self._links.clear()

        self.loop.call_soon_threadsafe(switch)

    async def serve(self, reader, writer):
        if self._swallowing:
            await reader.read()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        link = (writer, far_writer)
        if not self._swallowing:
            self._links.add(link)
        back = asyncio.create_task(self._pump(link, far_reader, writer))
        try:
            await self._pump(link, reader, far_writer)
            await asyncio.wait([back], timeout=60)  # the server's side outlives a caught client's
        finally:
            self._links.discard(link)
            back.cancel()
            far_writer.close()

    async def _pump(self, link, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self._flowing.wait()
                if link in self._links and not writer.is_closing():
                    writer.write(data)
        await self._flowing.wait()
        if link in self._links:
            writer.close()
