"""`app.events`: live news for screens, across replicas. Best effort: what must happen is a job."""

import asyncio
import fnmatch
import functools
import json
import os
import re
import threading
import weakref
from collections import deque
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, Self

from onceper.definition import whole
from onceper.engine.routine import Routine
from onceper.engine.runtime import Runtime
from onceper.model import keys
from onceper.model.payloads import Codec
from onceper.registry import Registry
from onceper.schedule import Duration, seconds
from onceper.store.events import KEPT
from onceper.support.threads import twin

FELL_BEHIND = "onceper.fell_behind"
MAX_EVENT_BYTES = 64 << 10
POLL_SECONDS = 0.1


class Event(NamedTuple):
    name: str
    data: Any = None

    @property
    def fell_behind(self) -> bool:
        """Events were dropped here, so reload what you show."""
        return self.name == FELL_BEHIND


class Subscription:
    """The matching events, for `for` or `async for`. Close it, or use it in `with` or `async with`."""

    def __init__(self, pattern: str, buffer: int) -> None:
        self.closed = False
        self._matches = re.compile(fnmatch.translate(keys.checked(pattern, "pattern", keys.MAX_NAME_BYTES))).match
        self._unread: deque[tuple[str, str]] = deque(maxlen=whole(buffer, "buffer"))
        self._fell_behind = False
        self._lock = threading.Lock()
        self._waiters: set[Future[None]] = set()  # one for each call that waits

    def get(self, timeout: Duration | None = None) -> Event | None:
        """The next event, or None at the timeout or once closed."""
        while isinstance(found := self._take(), Future):
            limit = None if timeout is None else seconds(timeout, "timeout")
            if not wait([found], limit).done:
                self._waiters.discard(found)
                return None
        return found

    async def aget(self, timeout: Duration | None = None) -> Event | None:
        limit = None if timeout is None else seconds(timeout, "timeout")
        while isinstance(found := self._take(), Future):
            try:
                await asyncio.wait_for(asyncio.wrap_future(found), limit)
            except TimeoutError:
                return None
            finally:
                self._waiters.discard(found)
        return found

    def close(self) -> None:
        self.closed = True
        self.offer([], behind=False)

    def offer(self, events: list[tuple[str, str]], *, behind: bool) -> None:
        ours = [event for event in events if self._matches(event[0])]
        with self._lock:
            overflows = len(self._unread) + len(ours) > (self._unread.maxlen or 0)
            self._fell_behind |= behind or overflows
            self._unread.extend(ours)
            if ours or behind or self.closed:
                for future in list(self._waiters):
                    future.set_result(None)
                self._waiters.clear()

    def _take(self) -> Event | Future[None] | None:
        """The next event or, if there is none yet, a future to wait on before asking again. None once closed."""
        with self._lock:
            if self.closed:
                return None
            if self._fell_behind:
                self._fell_behind = False
                return Event(FELL_BEHIND)
            if self._unread:
                name, data = self._unread.popleft()
                return Event(name, json.loads(data))
            future: Future[None] = Future()
            future.set_running_or_notify_cancel()
            self._waiters.add(future)
            return future

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if event := self.get():
            return event
        raise StopIteration

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if event := await self.aget():
            return event
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class _Feed:
    """One thread polls for all of a process's subscribers, and ends with the last of them."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._pid = runtime, os.getpid()
        self._routine: Routine | None = None
        self._events = runtime.store.events
        self._subscribers: weakref.WeakSet[Subscription] = weakref.WeakSet()
        self._position: Any = None
        self._lock = threading.Lock()

    def serves(self, runtime: Runtime) -> bool:
        """A sandbox has another database, and a forked child does not have the thread."""
        return runtime is self._runtime and os.getpid() == self._pid

    def add(self, subscriber: Subscription) -> None:
        with self._lock:
            if self._routine:
                self._hand_out()  # first, so that the new subscriber gets no event from before it subscribed
            else:
                self._position = self._events.position()
                self._routine = Routine("events", self._pass)
                self._routine.start()
            self._subscribers.add(subscriber)

    def _pass(self) -> float:
        with self._lock:
            if any(not subscriber.closed for subscriber in self._subscribers):
                self._hand_out()
            elif self._routine:
                self._routine.stop()
                self._routine = None
        return POLL_SECONDS

    def _hand_out(self) -> None:
        events, self._position = self._events.since(self._position)
        if not events:
            return
        for subscriber in list(self._subscribers):
            if not subscriber.closed:
                subscriber.offer(events, behind=len(events) == KEPT)


class Events:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._feed: _Feed | None = None

    def publish(self, name: str, data: object = None, *, connection: object = None) -> None:
        """Tell the subscribers in every process. With `connection`, only if and when its transaction commits."""
        runtime = self._registry.runtime
        store, text = runtime.store, _codec().encode(data)
        name = keys.checked(name, "name", keys.MAX_NAME_BYTES)
        store.events.add(runtime.joined(connection) or store.database.write, name, text)

    def subscribe(self, pattern: str = "*", *, buffer: int = KEPT) -> Subscription:
        """The events from now on whose name matches, as in "task.*". Past `buffer` unread ones, the oldest go."""
        subscription = Subscription(pattern, buffer)
        runtime, feed = self._registry.runtime, self._feed
        if not feed or not feed.serves(runtime):
            feed = self._feed = _Feed(runtime)
        feed.add(subscription)
        return subscription

    apublish = twin(publish)
    asubscribe = twin(subscribe)


@functools.cache
def _codec() -> Codec:
    return Codec(Any, MAX_EVENT_BYTES, exact=False)
