"""The worker's side of isolated runs: which child takes each, how it is cut off, and what its end comes to."""

import logging
import pickle
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace

from onceper.engine import log, tracing
from onceper.engine.effects import Effect
from onceper.engine.isolation.child import Child, handlers_to_forward
from onceper.engine.isolation.fork_server import ForkServer, Lines
from onceper.engine.isolation.messages import Begun, Channel, Ended, Logged, Start
from onceper.engine.plan import Plan
from onceper.engine.run import Run
from onceper.engine.runtime import Runtime
from onceper.engine.worker import failures
from onceper.engine.worker.attempt import Attempt, Phase
from onceper.model.outcome import Cause, Result
from onceper.model.progress import RunProgress
from onceper.support.processes import how_it_ended
from onceper.support.threads import spawn

# Between setting `run.cancelled` and the kill. A stop has only a second in all, and must also record the outcome.
GRACE_SECONDS = 1.0
GRACE_AT_STOP = 0.4
IDLE_SECONDS = 300
CLOSE_SECONDS = 5  # for a child to close its services


class _Process:
    def __init__(self, lines: Lines, forwarded: list[logging.Handler]) -> None:
        self.lines = lines
        self.channel = Channel(lines.channel)
        self.idle_since: float | None = None  # None until it has finished a run
        self._forwarded = forwarded

    def emit(self, logged: Logged) -> None:
        handler, record = self._forwarded[logged.handler], logged.record()
        handler.acquire()
        try:
            handler.emit(record)
        except Exception:
            handler.handleError(record)
        finally:
            handler.release()

    def kill(self) -> int | None:
        """Returns its exit code, which is its own if it had already ended."""
        self.lines.kill()
        code = self.lines.exit_code()
        self.lines.close()
        return code

    def ask_to_exit(self) -> None:
        with suppress(OSError):
            self.channel.send(None)

    def await_exit(self, deadline: float) -> None:
        with suppress(EOFError, OSError):
            self.lines.channel.settimeout(max(deadline - time.monotonic(), 0.001))
            while isinstance(message := self.channel.receive(), Logged) and time.monotonic() < deadline:
                self.emit(message)
        self.lines.close()


class _Visit:
    """One run in one child."""

    def __init__(self, attempt: Attempt, process: _Process) -> None:
        self._attempt = attempt
        self._process = process
        self._is_sent = False
        self._over = threading.Event()

    def follow(self) -> Ended | None:
        """Start the run and wait for its end. None if the child is gone before that."""
        attempt, channel = self._attempt, self._process.channel
        run = attempt.run = Run(attempt.claimed, attempt.runtime, attempt.cancelled)
        attempt.cancelled.future().add_done_callback(lambda _: self._cut_soon())
        try:
            channel.send(Start(attempt.claimed._replace(trace=tracing.traceparent()), attempt.runtime.clock.time()))
            self._is_sent = True
            while True:
                match message := channel.receive():
                    case Begun():
                        attempt.phase = Phase.CALLED
                    case RunProgress():
                        run._progress = message
                    case Logged():
                        self._process.emit(message)
                    case Ended():
                        run._progress, run._completing = message.progress, message.has_called_complete_in
                        return message
        except (EOFError, OSError):
            return None
        finally:
            self._over.set()

    def _cut_soon(self) -> None:
        try:
            spawn(self._cut)
        except RuntimeError:  # The process may start no more threads.
            if not self._over.is_set():
                self._process.lines.kill()

    def _cut(self) -> None:
        """A run that is not over by now will find that it was cut off, so its child is never used again."""
        reason = self._attempt.cancelled.reason
        if self._is_sent and not self._over.is_set():
            with suppress(OSError):
                self._process.channel.send(reason)
        if not self._over.wait(GRACE_AT_STOP if reason is Cause.STOPPED else GRACE_SECONDS):
            self._process.lines.kill()


class Children:
    """`handlers` are the plan's, with those that have `isolate=True` made to run in a child."""

    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        self.handlers = dict(plan.handlers)
        self._plan = plan
        self._runtime = runtime
        self._server: ForkServer | None = None
        self._forwarded: list[logging.Handler] = []
        self._idle: deque[_Process] = deque()  # The one that was used last is at the end, and is used first.
        self._lock = threading.Lock()

    def start(self) -> None:
        isolated = [handler for handler in self.handlers.values() if handler.isolate]
        if not isolated:
            return
        if self._runtime.store.database.in_memory:
            if not self._runtime.clock.virtual:
                log.not_isolated([handler.name for handler in isolated])
            return
        self._start_server()
        for handler in isolated:
            work = replace(handler.work, in_thread=True, in_child=self._run)
            self.handlers[handler.name] = replace(handler, work=work)

    def retire_idle(self) -> None:
        """Let the children go that a burst has left behind."""
        before = time.monotonic() - IDLE_SECONDS
        if self._idle and (old := self._take_idle(before)):
            spawn(lambda: _retire(old))

    def close(self) -> None:
        _retire(self._take_idle(before=float("inf")))
        if self._server:
            self._server.close()

    def _run(self, attempt: Attempt) -> Result | Effect:
        try:
            made = self._call(attempt)
            if isinstance(made, Result):
                return made
            assert attempt.step.conclude
            return attempt.step.conclude(attempt, pickle.loads(made))
        except Exception as error:
            return failures.result_of(error, attempt)

    def _call(self, attempt: Attempt) -> Result | bytes:
        """The result, or what a delivery's handler returned."""
        while not attempt.cancelled.reason:
            process = self._take()
            was_idle = process.idle_since is not None
            ended = _Visit(attempt, process).follow()
            code = None
            if ended and not attempt.cancelled.reason:
                process.idle_since = time.monotonic()
                self._idle.append(process)
            else:
                code = process.kill()
            if ended:
                result = ended.result._replace(error=ended.error and ended.error.unpacked())
                return ended.returned if ended.returned and result.cause is Cause.OK else result
            # One that died while it was idle has not touched the job, so the next child is tried.
            if not attempt.cancelled.reason and not (was_idle and attempt.phase is Phase.PREPARING):
                return _crashed(attempt, code)
        return failures.interrupted(attempt)

    def _take(self) -> _Process:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            assert self._server
            try:
                lines = self._server.fork()
            except ConnectionError:  # It has been killed. A fork beside our threads is better than no more runs.
                self._server.close()
                lines = self._start_server().fork()
            return _Process(lines, self._forwarded)

    def _take_idle(self, before: float) -> list[_Process]:
        taken = []
        with self._lock:
            while self._idle and (self._idle[0].idle_since or 0) < before:
                taken.append(self._idle.popleft())
        return taken

    def _start_server(self) -> ForkServer:
        forwarded = self._forwarded = handlers_to_forward()
        self._server = ForkServer(lambda line: Child(self._plan, self._runtime, forwarded, line).serve())
        return self._server


def _crashed(attempt: Attempt, code: int | None) -> Result:
    how = "has vanished" if code is None else how_it_ended(code)
    if attempt.phase is Phase.PREPARING:
        return Result(Cause.RETRY, "crashed", f"its process {how} before the run began")
    # A delivery's handler only builds the request, so nothing has left.
    return Result(Cause.RETRY if attempt.policy.delivers else Cause.DOUBT, "crashed", f"its process {how}")


def _retire(processes: list[_Process]) -> None:
    deadline = time.monotonic() + CLOSE_SECONDS
    for process in processes:
        process.ask_to_exit()
    for process in processes:
        process.await_exit(deadline)
