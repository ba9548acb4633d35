"""Tells each open page that the board has changed, on whichever replica it did."""

import signal
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from onceper.events import Subscription

HEARTBEAT_SECONDS = 15  # A proxy closes a response that stays silent; nginx does after a minute.

_stopping = False


def end_streams_at_shutdown() -> None:
    """uvicorn waits for open responses before it tells the app to shut down, so the streams watch for its signals."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(server_handler := signal.getsignal(number)):
            signal.signal(number, partial(_stop, server_handler))


def _stop(server_handler: Callable[..., object], *arguments: object) -> None:
    global _stopping
    _stopping = True
    server_handler(*arguments)


async def stream(events: Subscription) -> AsyncIterator[str]:
    """The page reads the board at each message. The first one covers what it missed while it was not subscribed."""
    async with events:
        yield "data: subscribed\n\n"
        sent_at = time.monotonic()
        while not _stopping:
            event = await events.aget(timeout="0.5s")
            if event or time.monotonic() > sent_at + HEARTBEAT_SECONDS:
                yield f"data: {event.name}\n\n" if event else ": still here\n\n"
                sent_at = time.monotonic()
