"""A crontab's lines as crons of an app. The command stays in this process: only its name is stored."""

import dataclasses
import os
import re
import socket
from collections.abc import Mapping, Sequence
from types import FrameType

from onceper.app import App
from onceper.crons import Cron, CronOptions
from onceper.crontab.process import Ended, execute
from onceper.crontab.table import PATH, SHELL, Line, Table, account
from onceper.definition import Built, Setting
from onceper.engine.effects import Underway
from onceper.engine.run import Run
from onceper.model.identity import Origin
from onceper.model.job import Lane
from onceper.model.outcome import Cause, Result, cut_off
from onceper.model.ticks import run_by_hand
from onceper.store.jobs import NewJobs
from onceper.support.functions import Mistakes
from onceper.support.redact import printable, redact

TERM_SECONDS = 5.0
# A stop waits only one second for the outcome, and after a lost lease another host may start the same command.
HURRIED_SECONDS = 0.5

_SECRET = re.compile(r"PASS|SECRET|TOKEN|KEY|_PWD|CREDENTIAL", re.I)
_LOCALE = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class Command(Cron):
    def __init__(self, line: Line, file: str, timeout: float | None, passed: Mapping[str, str]) -> None:
        name = f"{line.name}@{socket.gethostname()[:64]}" if line.at_start else line.name
        options: CronOptions = {"name": name, "timeout": line.timeout or timeout}
        # An @reboot line has no schedule. It gets a stand-in here, and `build` drops that one's timer.
        super().__init__(line.schedule or "@every 1h", self.run, options)
        self.line = line
        self.noun = "line"
        self.function.path = self.function.where = printable(f"{file}:{line.number}")
        self._passed = passed

    def build(self, setting: Setting, mistakes: Mistakes) -> Built | None:
        built = super().build(setting, mistakes)
        if not built:
            return None
        work = dataclasses.replace(built.handler.work, conclude=self._result)
        # A database outage must not kill a long backup.
        handler = dataclasses.replace(built.handler, work=work, outlasts_outages=True)
        if self.line.at_start:
            return Built(dataclasses.replace(handler, is_stale=None))
        return Built(handler, built.timer)

    def run(self, run: Run) -> Ended:
        user, home = account()
        env = {"SHELL": SHELL, "PATH": PATH, "HOME": home, "USER": user, **_locale(self.line.variables)}
        env |= {**self._passed, **self.line.variables}
        env |= {"LOGNAME": user, "ONCEPER_KEY": run.key}

        def grace() -> float | None:
            # A run that tests `run.cancelled` itself ends as cut off, without its output. Reading `reason` avoids that.
            if reason := run.cancelled.reason:
                return TERM_SECONDS if reason in (Cause.TIMEOUT, Cause.CANCELLED) else HURRIED_SECONDS
            return None

        argv = [_bytes(word) for word in (env["SHELL"], "-c", self.line.command)]
        return execute(argv, _bytes(self.line.input), {_bytes(k): _bytes(v) for k, v in env.items()}, grace)

    def _result(self, attempt: Underway, ended: Ended) -> Result:
        text = self._tail(ended)
        if ended.cut:
            result = cut_off(attempt.cancelled.reason or Cause.STOPPED)
        elif ended.code:
            kind, how = ("exit", "exit status") if ended.code > 0 else ("signal", "killed by signal")
            detail = f"{how} {abs(ended.code)}"
            if text:
                detail += f": {text.splitlines()[-1][:200]}"
            result = Result(Cause.PERMANENT, f"{kind}_{abs(ended.code)}", detail)
        else:
            result = Result(Cause.OK)
        if ended.left_behind:
            text += "\n[a process that it started is still running; its further output is dropped]"
        status = ended.code if ended.code >= 0 else 128 - ended.code  # This is how a shell reports a signal.
        return result._replace(exit_status=status, output=text.lstrip("\n") or None)

    def _tail(self, ended: Ended) -> str:
        tail = ended.tail
        if ended.size > len(tail):  # The first word may be the rest of a URL, which `redact` would not recognise.
            tail = re.sub(rb"^\S*\s(?=\s*\S)", b"", tail)
        text = _COLOUR.sub("", tail.decode(errors="replace"))
        for name, value in {**self._passed, **self.line.variables}.items():
            if _SECRET.search(name) and len(value) >= 4:
                text = text.replace(value, "***")
        text = printable(redact(re.sub(r"\r\n?", "\n", text)), keep="\n\t").rstrip()
        return f"[{ended.size - len(tail):,} earlier bytes are left out]\n{text}" if ended.size > len(tail) else text


class CrontabApp(App):
    """The database knows it by the name of its file."""

    def __init__(self, file: str, database: str | os.PathLike[str] | None, *, zone: str | None) -> None:
        self._file = file
        super().__init__(database, zone=zone)

    def _origin(self, name: str | None, caller: FrameType) -> Origin:
        where = printable(f"crontab/{self._file}")
        return Origin(None, module=where, path=where, where=where, shares_names=True)

    def add_lines(self, table: Table, timeout: float | None = None, passed: Mapping[str, str] = {}) -> None:
        """`passed` holds the variables that commands get beside cron's and the file's."""
        for line in table.lines:
            if line.schedule or line.at_start:
                self.registry.add(Command(line, self._file, timeout, passed))

    def queue_reboot_lines(self, only: Sequence[str]) -> None:
        """Queue a run of each @reboot line. Its name holds this host's, so no other host takes it."""
        runtime = self.registry.runtime
        names, now, waiting = self.plan(only).works, runtime.now(), runtime.store.jobs.lanes()
        for command in self.registry.definitions:
            is_ours = isinstance(command, Command) and command.line.at_start and command.name in names
            if is_ours and str(Lane(command.name)) not in waiting:
                runtime.store.jobs.add(NewJobs.like(run_by_hand(command.name, now)))


def _locale(variables: Mapping[str, str]) -> dict[str, str]:
    """The worker's locale, as cron hands on the system's. Without one, many programs refuse all text but ASCII."""
    if "LANG" in variables:  # An inherited LC_ALL would override the file's choice.
        return {}
    ours = {name: value for name, value in os.environ.items() if _LOCALE.fullmatch(name) and value}
    return {"LANG": "C.UTF-8"} | ours


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
