"""Closes the connections that a run opened. Django does that only at the end of a request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import connections

from onceper.engine.middleware import Observed
from onceper.support.internals import asgiref_thread
from onceper.support.threads import running_loop


@contextmanager
def cleanup(run: Observed) -> Iterator[None]:
    """As for an ASGI request, the ORM's async calls get a thread of the run's own, made at the first of them."""
    with asgiref_thread(last_call=close_connections):
        yield
    if not running_loop():
        close_connections()


def close_connections() -> None:
    """Whatever CONN_MAX_AGE says: threads here come and go, and one that ended would leave its connection open."""
    for connection in connections.all(initialized_only=True):
        with suppress(Exception):  # a broken connection must not turn the run's success into a retry
            connection.close()
        del connections[connection.alias]
