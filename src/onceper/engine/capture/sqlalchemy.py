"""Listens to every SQLAlchemy engine, so that drivers which we do not wrap count too."""

from typing import Any

from sqlalchemy import Engine, event

from onceper.engine.capture.runs import current
from onceper.engine.capture.statements import note, noted_above


def _before(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
    noted_above.set(None)  # An earlier statement may have left it set, and `note` would then skip this one.
    noted_above.set(note(statement))


def _after(*_: Any) -> None:
    if (statement := noted_above.get()) and (record := current()):
        statement.duration = record.elapsed - statement.at
    noted_above.set(None)


def _failed(context: Any) -> None:
    if statement := noted_above.get():
        statement.error = type(context.original_exception).__name__
    _after()


def install() -> None:
    event.listen(Engine, "before_cursor_execute", _before)
    event.listen(Engine, "after_cursor_execute", _after)
    event.listen(Engine, "handle_error", _failed)
