"""The demo's `onceper run` processes."""

import os
import subprocess
import sys
from pathlib import Path


class Workers:
    def __init__(self, app_file: Path, database: str) -> None:
        self.killed: int | None = None
        self._app_file = app_file
        self._database = database
        self._log = app_file.with_name("workers.log")
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self) -> int:
        command = [sys.executable, "-P", "-m", "onceper", "--app", str(self._app_file), "run", "--log-level", "error"]
        env = os.environ | {"ONCEPER_DATABASE_URL": self._database}  # a command line would show its password
        with self._log.open("ab") as log:
            process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._processes[process.pid] = process
        return process.pid

    def kill(self, pid: int) -> None:
        process = self._processes[pid]
        self.killed = pid
        process.kill()
        process.wait()

    def ended(self) -> str | None:
        """What became of a worker that ended although the demo did not kill it."""
        for pid, process in self._processes.items():
            if process.poll() is not None and pid != self.killed:
                last = "".join(self._log.read_text(errors="replace").splitlines()[-1:])
                return f"worker {pid} ended with status {process.returncode}. {last}".strip()
        return None

    def close(self) -> None:
        """Their database is about to go, so they have nothing to finish."""
        for process in self._processes.values():
            process.kill()
            process.wait()
