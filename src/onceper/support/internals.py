"""Every use of a name that another library keeps private. Each has a test that fails when it moves.

Others are not documented, and cannot live here because we override them or they are an extra's.
`tests/test_internals.py` covers them too:

- `psycopg.generators.execute` and `psycopg.errors.error_from_result`, in `store/drivers/messages.py`
- `psycopg.Connection.wait`, in `store/drivers/pool.py`
- `logging.Logger.callHandlers`, in `engine/capture/logs.py`
- `run`, `alive` and `notify` of gunicorn's worker, in `gunicorn.py`
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


def sqlite3_connection(connection: Any) -> Any:
    """The `sqlite3` connection inside one of aiosqlite's. Any other connection is returned as it is."""
    return getattr(connection, "_conn", connection)


def django_is_testing() -> bool:
    """Whether Django's test environment is set up, by its own runner or by pytest-django."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def django_stream(output: Any) -> Any:
    """The stream behind a management command's `stdout` or `stderr`, which would end each write with a newline."""
    return output._out


def set_django_return_value(task_result: Any, value: object) -> None:
    """A `TaskResult` is frozen, and its constructor takes no return value."""
    object.__setattr__(task_result, "_return_value", value)


@contextmanager
def asgiref_thread(last_call: Callable[[], object]) -> Iterator[None]:
    """Gives the block's `sync_to_async` calls one thread of their own, which ends by running `last_call`.

    The thread is made at the first such call. asgiref's `ThreadSensitiveContext` does this only for `async with`.
    """
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext

    context = ThreadSensitiveContext()
    token = SyncToAsync.thread_sensitive_context.set(context)
    yield
    SyncToAsync.thread_sensitive_context.reset(token)
    if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
        with suppress(RuntimeError):  # The interpreter is exiting.
            thread.submit(last_call)
        thread.shutdown(wait=False)
