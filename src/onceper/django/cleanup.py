"""Closes the connections that a run opened. Django does that only at the end of a request."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections

from onceper.engine.result import Result
from onceper.store.rows import Row
from onceper.threads import running_loop


class Cleanup:
    def __init__(self, row: Row) -> None:
        pass

    def stage(self) -> AbstractContextManager[None]:
        return _on_loop() if running_loop() else _in_thread()

    def end(self, result: Result) -> None:
        pass


@contextmanager
def _in_thread() -> Iterator[None]:
    try:
        yield
    finally:
        _close()


@contextmanager
def _on_loop() -> Iterator[None]:
    """As for an ASGI request, the ORM's async calls get a thread of the run's own, made at the first of them."""
    context = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
            with suppress(RuntimeError):  # the interpreter is exiting
                thread.submit(_close)
            thread.shutdown(wait=False)


def _close() -> None:
    """Whatever CONN_MAX_AGE says: threads here come and go, and one that ended would leave its connection open."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):  # a broken connection must not turn the run's success into a retry
            connection.close()
        del connections[connection.alias]
