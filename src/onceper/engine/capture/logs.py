"""Copies a run's log lines into its record. What reaches the user's own handlers stays the same.

A handler of ours would miss loggers that do not propagate, and would make a later `basicConfig` do nothing.
"""

import logging
from contextlib import suppress
from typing import Any

from onceper.engine.capture.runs import LogLine, current

_FORMATTER = logging.Formatter()


def _copy(line: logging.LogRecord) -> None:
    if record := current():
        with suppress(Exception):  # Logging itself reports a line that cannot be formatted.
            text = line.getMessage()
            if line.exc_info and line.exc_info[0]:
                text += "\n" + _FORMATTER.formatException(line.exc_info)
            record.add(LogLine(record.elapsed, text, line.levelname, line.name))


def install() -> None:
    call_handlers, info = logging.Logger.callHandlers, logging.Logger.info

    def copying_call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        _copy(record)
        call_handlers(self, record)

    def copying_info(self: logging.Logger, msg: object, *args: object, stacklevel: int = 1, **kwargs: Any) -> None:
        """By default logging drops INFO lines before any handler, yet they are what a developer looks for."""
        if current() and not self.isEnabledFor(logging.INFO):
            with suppress(Exception):
                _copy(logging.LogRecord(self.name, logging.INFO, "", 0, msg, args, None))
        info(self, msg, *args, stacklevel=stacklevel + 1, **kwargs)

    logging.Logger.callHandlers = copying_call_handlers  # type: ignore[method-assign]
    logging.Logger.info = copying_info  # type: ignore[method-assign]
