"""Closes the connections that a run opened. Django does that only at the end of a request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

from onceper.engine.middleware import Observed
from onceper.threads import running_loop


@contextmanager
def cleanup(run: Observed) -> Iterator[None]:
    """As for an ASGI request, the ORM's async calls get a thread of the run's own, made at the first of them."""
    context = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(context)
    yield
    SyncToAsync.thread_sensitive_context.reset(token)
    if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
        with suppress(RuntimeError):  # the interpreter is exiting
            thread.submit(_close)
        thread.shutdown(wait=False)
    if not running_loop():
        _close()


def _close() -> None:
    """Whatever CONN_MAX_AGE says: threads here come and go, and one that ended would leave its connection open."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):  # a broken connection must not turn the run's success into a retry
            connection.close()
        del connections[connection.alias]
