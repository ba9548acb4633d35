"""Small tools that many tests use."""

import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from datetime import datetime

import psycopg

at = datetime.fromisoformat


def python_path(folder):
    """PYTHONPATH with this folder first. The rest stays, since it may say which copy of onceper is under test."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def until(condition, timeout=30):
    """Wait for a condition and return its value."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still false after {timeout} s"
        time.sleep(0.01)
    return value


def connect(database, **options):
    """A user's own connection. It opens a transaction at its first write."""
    if database.startswith("postgresql:"):
        return psycopg.connect(database, **options)
    return sqlite3.connect(database, timeout=30, **options)


def sql(database, statement):
    with closing(connect(database)) as connection:
        cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        connection.commit()
        return rows


class Project:
    """A user's folder: write modules into it, and run `onceper` there as real processes."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("ONCEPER_")}
        self.processes = []

    def write(self, source, name="jobs.py"):
        (self.folder / name).write_text(textwrap.dedent(source))

    def command(self, *arguments, input="", **env):
        """Run `onceper` to its end."""
        command = [sys.executable, "-m", "onceper", *arguments]
        options = {"capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, cwd=self.folder, env=self.env | env, input=input, **options)

    def python(self, *arguments, **env):
        """Start Python in the background. `.output()` is what it has written so far."""
        log = self.folder / f"process-{len(self.processes)}.log"
        with log.open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, "start_new_session": True}
            process = subprocess.Popen(
                [sys.executable, "-u", *arguments], cwd=self.folder, env=self.env | env, **options
            )
        process.output = log.read_text
        self.processes.append(process)
        return process

    def worker(self, *options, app="jobs:app", **env):
        """Start `onceper run`, and wait until it has its lease."""
        process = self.python("-m", "onceper", "--app", app, "run", *options, **env)
        until(lambda: " started on " in process.output() or process.poll() is not None)
        assert " started on " in process.output(), process.output()
        return process

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"--- process {process.pid}\n{process.output()[-3000:]}")


def empty_database(request, tmp_path):
    """The body of a fixture whose parameter is the kind of database."""
    if request.param == "sqlite":
        yield str(tmp_path / "jobs.db")
        return
    server = request.getfixturevalue("postgres")
    url = server.new_database()
    yield request.getfixturevalue("pgbouncer").url(url.rpartition("/")[2]) if request.param == "pgbouncer" else url
    server.drop_database(url)


def do_chores(app):
    """Have a running worker do its upkeep now, and wait for that."""
    app.engine.upkeep.routine.sync()
    app.engine.upkeep.hurry()
    app.engine.upkeep.routine.sync()
