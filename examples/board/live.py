"""Tells each open page what happened, on whichever replica it happened."""

import json
import signal
from collections.abc import AsyncIterator, Callable
from functools import partial

from .tasks import app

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


async def stream() -> AsyncIterator[str]:
    async with await app.events.asubscribe() as events:
        # The page reads the board at each message. This first one covers what it missed while not subscribed.
        yield "retry: 1000\ndata: {}\n\n"
        while not _stopping:
            if event := await events.aget(timeout="0.5s"):
                yield f"data: {json.dumps(event._asdict())}\n\n"
