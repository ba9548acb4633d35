"""What a worker and its child tell each other. Both have the same code, so the messages are pickled."""

import copyreg
import io
import logging
import pickle
import socket
import threading
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

from onceper.model.job import Row
from onceper.model.outcome import Result
from onceper.model.progress import RunProgress
from onceper.support.redact import describe, stack_of

MAX_ERROR_BYTES = 1 << 20
_LENGTH_BYTES = 8


class Channel:
    """Any thread may send, and one receives. Both raise OSError or EOFError once the other end is gone."""

    def __init__(self, line: socket.socket) -> None:
        line.settimeout(None)  # The program may have set a default.
        self._line = line
        self._sending = threading.RLock()

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        with self._sending:
            self._line.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)

    def receive(self) -> Any:
        return pickle.loads(self._read(int.from_bytes(self._read(_LENGTH_BYTES))))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._line.recv(size - len(data), socket.MSG_WAITALL)):
                raise EOFError
            data += more
        return data


# To the child: a `Start`, a `Cause` that cuts its run off, or None to have it exit.


class Start(NamedTuple):
    row: Row
    now: float


# From the child: `Begun`, then any number of `RunProgress` and `Logged`, then `Ended`.


class Begun(NamedTuple):
    """Until this is sent, the run can have had no effect."""


class Logged(NamedTuple):
    handler: int  # its position among those that are forwarded
    fields: dict[str, bytes]  # Each is pickled alone, so that a bad one does not lose the record.

    @classmethod
    def of(cls, handler: int, record: logging.LogRecord) -> "Logged":
        fields = vars(record) | {"exc_info": None, "args": None}
        if record.args:
            fields["msg"] = record.getMessage()
        if record.exc_info and not record.exc_text:
            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        return cls(handler, {name: _pickled(value) or pickle.dumps(str(value)) for name, value in fields.items()})

    def record(self) -> logging.LogRecord:
        return logging.makeLogRecord({name: _unpickled(data) for name, data in self.fields.items()})


class ChildTraceback(Exception):
    """The stack of an error in a child process, which stands as the cause of its copy in the worker."""


class PackedError(NamedTuple):
    pickled: bytes | None
    module: str
    description: str
    stack: str

    @classmethod
    def of(cls, error: BaseException) -> "PackedError":
        data = _pickled(error)
        fits = data and len(data) <= MAX_ERROR_BYTES
        return cls(data if fits else None, type(error).__module__, describe(error), stack_of(error).rstrip())

    def unpacked(self) -> BaseException:
        """A copy if the error survives pickling, and otherwise a stand-in with its name and its words."""
        error = _unpickled(self.pickled) if self.pickled else None
        if not isinstance(error, BaseException) or describe(error) != self.description:
            name, _, message = self.description.partition(": ")
            error = type(name, (Exception,), {"__module__": self.module})(message)
        assert isinstance(error, BaseException)
        error.__cause__ = ChildTraceback(f"\n{self.stack}")
        return error


class Ended(NamedTuple):
    result: Result  # without its error
    error: PackedError | None
    progress: RunProgress | None
    has_called_complete_in: bool
    returned: bytes | None  # what a delivery's handler wants sent


def pickled_for_sending(value: object) -> bytes:
    """A request keeps its headers in a read-only mapping, which pickle refuses unless it is told how."""
    data = io.BytesIO()
    pickler = pickle.Pickler(data)
    pickler.dispatch_table = {**copyreg.dispatch_table, MappingProxyType: lambda view: (_read_only, (dict(view),))}
    pickler.dump(value)
    return data.getvalue()


def _read_only(mapping: dict[Any, Any]) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _pickled(value: object) -> bytes | None:
    with suppress(Exception):
        return pickle.dumps(value)
    return None


def _unpickled(data: bytes) -> object:
    with suppress(Exception):
        return pickle.loads(data)
    return None
