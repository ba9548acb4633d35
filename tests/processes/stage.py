"""Real workers on one database, with a receiver that counts what they do."""

import os
import signal
import threading
import time
from collections import Counter, defaultdict, deque
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from onceper import App
from onceper.testing import Receiver, Reply
from tests.support import at, connect, python_path, sql, until

ROOT = Path(__file__).parents[2]
LEASE = 1.5


class Stage:
    def __init__(self, project, database):
        self.project = project
        self.database = database
        self.on_sqlite = not database.startswith("postgresql:")
        self.replies = defaultdict(deque)  # by key, in turn; after them the answer is 200
        self.receiver = Receiver(script=self._reply)
        self.app = App(database)  # never started: it enqueues and reads
        self.jobs = self.app.jobs
        self._handles = {}
        project.env |= {
            "PYTHONPATH": python_path(ROOT),
            "ONCEPER_DATABASE_URL": database,
            "RECEIVER": self.receiver.url,
            "LEASE": str(LEASE),
        }

    def close(self):
        self.app.stop(0)
        self.receiver.close()

    def workers(self, count, *options, app="jobs", **env):
        """Start `onceper run` on a module of `apps`, several at once, and wait until each has its lease."""
        command = ["-m", "onceper", "--app", f"tests.processes.apps.{app}:app", "run", *options]
        processes = [self.project.python(*command, **env) for _ in range(count)]
        for process in processes:
            logged(process, " started on ")
        return processes

    def worker(self, *options, **settings):
        return self.workers(1, *options, **settings)[0]

    def set_time(self, when):
        """Move the clock of every worker. Unless this is called before they start, they use the real one."""
        draft, file = self.project.folder / "shift.new", self.project.folder / "shift"
        draft.write_text(str(at(when).timestamp() - time.time()))
        draft.replace(file)
        self.project.env["SHIFT"] = str(file)

    def enqueue(self, *keys):
        """Queue jobs of `apps.jobs` by their whole keys, such as "plain:1", due on any clock."""
        for key in keys:
            name, _, rest = key.partition(":")
            if name not in self._handles:
                self._handles[name] = self.app.job(_elsewhere, name=name)
            self._handles[name].enqueue(rest, key=rest, at=at("2020-01-01T00:00Z"))

    def hold(self, *keys, status=200):
        """Keep the answer to the next request under each key until the returned event is set."""
        release = threading.Event()
        for key in keys:
            self.replies[key].append(Reply(status, hold=release))
        return release

    def requests(self):
        """How many requests have arrived under each key, whatever the answer."""
        return Counter(request.key for request in self.receiver.requests)

    def arrived(self, *keys):
        until(lambda: self.requests() >= Counter(keys))

    def states(self, *keys):
        return [(record := self.jobs.get(key)) and record.state for key in keys]

    def reach(self, state, *keys):
        until(lambda: set(self.states(*keys)) == {state})

    def leases(self):
        """How often each worker has renewed its lease."""
        return dict(sql(self.database, "SELECT id, beats FROM onceper_workers"))

    def outlast_lease(self):
        """Wait until every worker has renewed for a whole lease, in which time it would have ended a lapsed one."""
        before = self.leases()
        until(lambda: all(beats > before.get(worker, 0) + 4 for worker, beats in self.leases().items()))

    @contextmanager
    def write_lock(self):
        """Hold SQLite's only write lock."""
        with closing(connect(self.database)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def freeze(self, process):
        """SIGSTOP, at a moment when the process does not hold SQLite's write lock, which would stop the others too."""
        with self.write_lock() if self.on_sqlite else nullcontext():
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)

    def _reply(self, request):
        replies = self.replies.get(request.key)
        return replies.popleft() if replies else 200


def _elsewhere(payload: str) -> None:
    raise AssertionError("only the workers run jobs")


def logged(process, text, times=1):
    """Wait until the process has written this."""
    until(lambda: process.output().count(text) >= times or process.poll() is not None)
    assert process.output().count(text) >= times, process.output()


def kill(process):
    process.kill()
    process.wait()


def stop(*processes):
    """Stop workers gracefully, so that nothing more can arrive at the receiver."""
    for process in processes:
        process.terminate()
    assert [process.wait(20) for process in processes] == [0] * len(processes)
