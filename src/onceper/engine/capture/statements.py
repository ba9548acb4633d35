"""Notes a statement in the current run's record, whichever library runs it."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from onceper.engine.capture.runs import Statement, current

_LIBRARIES = ("onceper.engine.capture.", "contextlib.", "psycopg.", "sqlalchemy.", "django.")

# Set while a library runs a statement that it has noted, so that the driver under it does not note it again.
noted_above: ContextVar[Statement | None] = ContextVar("onceper_statement", default=None)


def note(text: object) -> Statement | None:
    """None outside a run, and for a statement of our own."""
    record = current()
    if not record or noted_above.get():
        return None
    caller: FrameType | None = sys._getframe()
    while caller and _module(caller).startswith(_LIBRARIES):
        caller = caller.f_back
    if caller and _module(caller).startswith("onceper.store."):
        return None
    where = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}" if caller else ""
    statement = Statement(record.elapsed, str(text).strip(), where)
    record.add(statement)
    return statement


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


@contextmanager
def timed(statement: Statement | None) -> Iterator[None]:
    """Add the time that the block takes to the statement's."""
    began = time.perf_counter()
    try:
        yield
    except BaseException as error:
        if statement and not isinstance(error, StopIteration | GeneratorExit):
            statement.error = type(error).__name__
        raise
    finally:
        if statement:
            statement.duration += time.perf_counter() - began
