"""A worker's log, on standard error."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from onceper.support.redact import printable

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info or record.exc_text:
            line["stack"] = record.exc_text or (record.exc_info and self.formatException(record.exc_info))
        for name, value in vars(record).items():
            if name not in _BUILT_IN and value is not None:
                line.setdefault(str(name), _as_json(value))
        return json.dumps(line)


def _as_json(value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=str, allow_nan=False))
    except (TypeError, ValueError):
        return str(value)


def _handler(form: str | None) -> logging.Handler:
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
    handler.setFormatter(_Json() if form == "json" else text)
    return handler


@contextmanager
def briefly(form: str | None) -> Iterator[None]:
    """Logging for the length of a block, in the parent of workers.

    The next child would inherit a handler that stayed, and its app's `basicConfig` would then do nothing.
    """
    root = logging.getLogger()
    before = root.handlers
    root.handlers = before if before and not form else [_handler(form)]
    try:
        yield
    finally:
        root.handlers = before


def set_up(level: str, form: str | None) -> None:
    """Unless a format was asked for, logging that the app has set up itself stays."""
    logging.basicConfig(handlers=[_handler(form)], level=level.upper(), force=bool(form))
    logging.getLogger("onceper").setLevel(level.upper())
    if form == "json":
        logging.captureWarnings(True)
