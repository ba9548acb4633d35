"""Copies a run's log lines into its record. What reaches the user's own handlers stays the same.

A handler of ours would miss loggers that do not propagate, and would make a later `basicConfig` do nothing.
"""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onceper.engine.capture.runs import LogLine, current

_FORMATTER = logging.Formatter()
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR, "critical": logging.CRITICAL}


def _copy(line: logging.LogRecord) -> None:
    if record := current():
        with suppress(Exception):  # Logging itself reports a line that cannot be formatted.
            text = line.getMessage()
            if line.exc_info and line.exc_info[0]:
                text += "\n" + _FORMATTER.formatException(line.exc_info)
            record.add(LogLine(record.elapsed, text, line.levelname, line.name))


def _copy_if_dropped(logger: logging.Logger, level: int, msg: object, args: Any, exc_info: Any) -> None:
    """By default logging drops INFO lines before any handler, yet they are what a developer looks for."""
    if _is_dropped(logger, level):
        with suppress(Exception):
            if isinstance(exc_info, BaseException):
                exc_info = type(exc_info), exc_info, exc_info.__traceback__
            elif exc_info and not isinstance(exc_info, tuple):
                exc_info = sys.exc_info()
            _copy(logging.LogRecord(logger.name, level, "", 0, msg, args, exc_info or None))


def _is_dropped(logger: "logging.Logger | logging.LoggerAdapter[Any]", level: object) -> bool:
    return bool(current()) and isinstance(level, int) and level >= logging.INFO and not logger.isEnabledFor(level)


def install() -> None:
    """`isEnabledFor` is left alone, or libraries that ask it would begin to log the values of their statements."""
    call_handlers, log, adapters_log = logging.Logger.callHandlers, logging.Logger.log, logging.LoggerAdapter.log

    def copying_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        _copy(record)
        call_handlers(self, record)

    def copying_log(
        self: logging.Logger, level: int, msg: object, *args: object, stacklevel: int = 1, **kwargs: Any
    ) -> None:
        _copy_if_dropped(self, level, msg, args, kwargs.get("exc_info"))
        log(self, level, msg, *args, stacklevel=stacklevel + 1, **kwargs)

    def copying(name: str, level: int) -> Callable[..., None]:
        original = getattr(logging.Logger, name)

        def method(self: logging.Logger, msg: object, *args: object, stacklevel: int = 1, **kwargs: Any) -> None:
            _copy_if_dropped(self, level, msg, args, kwargs.get("exc_info"))
            original(self, msg, *args, stacklevel=stacklevel + 1, **kwargs)

        return method

    def passing_on(self: Any, level: int, msg: object, *args: object, stacklevel: int = 1, **kwargs: Any) -> None:
        """An adapter would drop the line before its logger saw it."""
        if _is_dropped(self, level):
            with suppress(Exception):
                msg, options = self.process(msg, kwargs)
                self.logger.log(level, msg, *args, **options)
        else:
            adapters_log(self, level, msg, *args, stacklevel=stacklevel + 1, **kwargs)

    logging.Logger.callHandlers = copying_call_handlers  # type: ignore[method-assign]
    logging.Logger.log = copying_log  # type: ignore[method-assign]
    logging.LoggerAdapter.log = passing_on  # type: ignore[method-assign]
    for name, level in _LEVELS.items():
        setattr(logging.Logger, name, copying(name, level))
