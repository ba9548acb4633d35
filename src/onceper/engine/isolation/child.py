"""The child process. It takes one run at a time, by the same steps as a worker does, and reports to its worker."""

import logging
import os
import queue
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from onceper.engine import log, tracing
from onceper.engine.effects import Underway
from onceper.engine.handler import Handler
from onceper.engine.isolation.fork_server import flush_output
from onceper.engine.isolation.messages import Begun, Channel, Ended, Logged, PackedError, Start, pickled_for_sending
from onceper.engine.plan import Plan
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.worker import executor
from onceper.engine.worker.attempt import Attempt, Report, WorkerContext
from onceper.errors import Permanent
from onceper.model.outcome import OK, Result
from onceper.model.progress import RunProgress
from onceper.support.redact import describe

PROGRESS_SECONDS = 0.25


def handlers_to_forward() -> list[logging.Handler]:
    """A child writes to standard output and error itself. Any other log handler may work only in the worker."""
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    handlers = [one for logger in loggers if isinstance(logger, logging.Logger) for one in logger.handlers]
    return [one for one in dict.fromkeys(handlers) if not _is_console(one)]


def _is_console(handler: logging.Handler) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return type(handler) is logging.StreamHandler and handler.stream.fileno() in (1, 2)
    return False


class _Run(Run):
    __slots__ = ("reported",)
    reported: Callable[[], None]

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        super().progress(done, total, note)
        self.reported()


class Child:
    """Its main thread runs plain handlers. Another listens to the worker."""

    def __init__(self, plan: Plan, runtime: Runtime, forwarded: Sequence[logging.Handler], line: socket.socket) -> None:
        assert plan.enter_child
        services, event_loop = plan.enter_child()
        middleware = tracing.in_child(plan.middleware)
        self._context = WorkerContext(
            runtime,
            services,
            event_loop,
            sending=event_loop,
            report=self._report,
            holds=lambda row: True,
            is_safe=lambda row: True,
            middleware=middleware,
            arounds=plan.arounds,
        )
        self._handlers = {name: self._adapted(handler) for name, handler in plan.handlers.items() if handler.isolate}
        self._process = os.getpid()
        self._line = line
        self._channel = Channel(line)
        self._starts: queue.SimpleQueue[Attempt | None] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._attempt: Attempt | None = None
        self._returned: bytes | None = None
        self._progress: RunProgress | None = None  # as it was last sent
        self._progress_at = 0.0
        self._ending = threading.RLock()  # It keeps a run's progress from being sent after its end.
        for position, handler in enumerate(forwarded):
            self._forward(position, handler)

    def serve(self) -> None:
        threading.Thread(target=self._listen, name="onceper-child", daemon=True).start()
        with suppress(ConnectionError):  # The worker has hung up.
            while attempt := self._starts.get():
                self._run(attempt)
        self._context.services.close(log.close_failed)

    def _run(self, attempt: Attempt) -> None:
        self._channel.send(Begun())
        executor.run_here(attempt)
        result, run = self._reports.get(), attempt.run
        assert isinstance(result, Result) and run
        error = None if result.error is None else PackedError.of(result.error)
        flush_output()
        with self._ending:
            ended = Ended(result._replace(error=None), error, run._progress, run._completing, self._returned)
            self._attempt = self._returned = self._progress = None
            self._progress_at = 0
            self._channel.send(ended)

    def _report(self, attempt: Attempt, report: Report) -> None:
        self._reports.put(report)

    def _listen(self) -> None:
        poll = select.poll()
        poll.register(self._line, select.POLLIN)
        with suppress(EOFError, OSError):
            while True:
                while not poll.poll(1000 * PROGRESS_SECONDS):
                    self._send_progress()
                message = self._channel.receive()
                if message is None:
                    break
                if isinstance(message, Start):
                    self._starts.put(self._prepared(message))
                elif attempt := self._attempt:
                    attempt.cut(message)
        self._starts.put(None)

    def _prepared(self, start: Start) -> Attempt:
        runtime = self._context.runtime
        runtime.clock.copy_time(start.now)
        attempt = self._attempt = Attempt(start.row, self._handlers[start.row.name], self._context)
        run = attempt.run = _Run(start.row, runtime, attempt.cancelled, attempt.handler.keeps_result)
        run.reported = self._send_progress
        return attempt

    def _send_progress(self) -> None:
        """The handler's own call sends it if it may, since what the handler does next may hold the interpreter."""
        if time.monotonic() < self._progress_at + PROGRESS_SECONDS or os.getpid() != self._process:
            return
        with self._ending:
            run = self._attempt and self._attempt.run
            if run and run._progress != self._progress:
                self._progress, self._progress_at = run._progress, time.monotonic()
                self._channel.send(self._progress)

    def _adapted(self, handler: Handler) -> Handler:
        """The worker asks the backoff function, and sends what a delivery's handler returns."""
        work = replace(handler.work, conclude=self._hand_over, sequel=None) if handler.policy.delivers else handler.work
        return replace(handler, work=work, lookup=None, backoff=None)

    def _hand_over(self, attempt: Underway, value: object) -> Result:
        try:
            self._returned = pickled_for_sending(value)
        except Exception as error:
            why = describe(error)
            raise Permanent(f"with isolate=True, what a delivery returns is pickled for the worker: {why}") from None
        return OK

    def _forward(self, position: int, handler: logging.Handler) -> None:
        """Its level and its filters still apply here, where the run's context variables are."""
        emit_here = handler.emit

        def emit(record: logging.LogRecord) -> None:
            if os.getpid() != self._process:  # The handler has forked, and two processes cannot share the channel.
                return emit_here(record)
            try:
                return self._channel.send(Logged.of(position, record))
            except Exception:
                return handler.handleError(record)

        handler.emit = emit  # type: ignore[method-assign]
