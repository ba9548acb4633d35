"""A database and three workers, and the faults that can strike them. Each fault lasts while its block does."""

import json
import mmap
import resource
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psycopg

from tests import released
from tests.chaos.network import Proxy
from tests.servers import PgBouncer, Postgres
from tests.support import Project, connect, python_path, sql, until

ROOT = Path(__file__).parents[2]
SEATS = 3
RESTART_SECONDS = 1
GRACE_SECONDS = 3  # between a deploy's SIGTERM and its SIGKILL

_FULL_DISK = """
    CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF (pg_stat_file('full', true)).size IS NOT NULL THEN
            RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
        END IF;
        RETURN NULL;
    END $$;
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT tablename FROM pg_tables WHERE tablename LIKE 'onceper%' LOOP
            EXECUTE format('CREATE TRIGGER full_disk AFTER INSERT OR UPDATE OR DELETE ON %I
                EXECUTE FUNCTION full_disk()', name);
        END LOOP;
    END $$"""


class Freeze(NamedTuple):
    pid: int
    began: float
    ended: float


class Cluster(ExitStack):
    def __init__(self, kind, folder):
        super().__init__()
        self.kind, self.folder = kind, folder
        self.freezes = []
        self.workers = [None] * SEATS
        self.faults = [self.kill_worker, self.kill_leader, self.freeze_worker, self.freeze_leader, self.skew_clock]
        self.faults += [self.fill_disk, self.deploy]
        if kind == "sqlite":
            self.faults += [self.hold_write_lock]
        else:
            self.faults += [self.crash_postgres, self.cut_connections, self.delay_connections, self.blackhole]
            self.faults += [self.partition_worker]
        self._victims = [threading.Lock() for _ in range(SEATS)]

    def open(self):
        """`database` is the direct address. The workers' own leads through a proxy each, and the pooler if any."""
        self.database = str(self.folder / "jobs.db")
        self._addresses = [self.database] * SEATS
        if self.kind != "sqlite":
            self.postgres = front = self.enter_context(Postgres(fsync="off", max_connections=300))
            if self.kind == "pgbouncer":
                front = self.enter_context(PgBouncer(self.postgres))
            self.proxies = [self.enter_context(Proxy(front.port)) for _ in range(SEATS)]
            self.database = self.postgres.url()
            self._addresses = [front.url().replace(f":{front.port}/", f":{proxy.port}/") for proxy in self.proxies]
        (skews := self.folder / "skews").write_bytes(bytes(8 * SEATS))
        with skews.open("r+b") as file:
            self._skews = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._project = Project(self.folder)
        path = python_path(ROOT)
        self._project.env |= {"PYTHONPATH": path, "ONCEPER_DATABASE_URL": self.database, "CHAOS_SKEWS": str(skews)}
        self.callback(self._kill_all)

    def start_released(self, settings, *first_arguments):
        """The last release makes the database, and its workers begin."""
        self.settings = settings._replace(released=True)
        self._code = {"PYTHONPATH": f"{released.unpack(self.folder / 'released')}:{ROOT}"}
        first = self._project.python("-m", "tests.chaos.first", *first_arguments, **self._environment())
        assert first.wait(60) == 0, first.output()
        for seat in range(SEATS):
            self._spawn(seat)
        until(lambda: all(map(_has_started, self.workers)), 60)

    def upgrade(self):
        """The first new worker migrates the database under the old ones, which the changelog advises against."""
        self.settings, self._code = self.settings._replace(released=False), {}
        self._replace_workers()
        if self.kind != "sqlite":
            sql(self.database, _FULL_DISK)

    def supervise(self):
        """Start again a worker that could not start, as in an outage. One that had started must never exit."""
        for seat, victim in enumerate(self._victims):
            if victim.acquire(blocking=False):
                try:
                    self._restart_if_it_failed(seat)
                finally:
                    victim.release()

    def _restart_if_it_failed(self, seat):
        worker = self.workers[seat]
        if worker.poll() is not None:
            assert not _has_started(worker), f"a worker exited:\n{worker.output()[-2000:]}"
            time.sleep(RESTART_SECONDS)
            self._spawn(seat)

    def _environment(self):
        return {"CHAOS_APP": json.dumps(self.settings), **self._code}

    def _spawn(self, seat):
        command = ["-m", "onceper", "--app", "tests.chaos.worker:app", "run"]
        own = {"CHAOS_SEAT": str(seat), "ONCEPER_DATABASE_URL": self._addresses[seat]}
        self.workers[seat] = self._project.python(*command, **own, **self._environment())

    def _replace_workers(self):
        """One at a time, and each new one starts before the old one stops."""
        for seat in range(SEATS):
            with self._victims[seat]:
                old = self.workers[seat]
                self._spawn(seat)
                until(lambda seat=seat: self._restart_if_it_failed(seat) or _has_started(self.workers[seat]), 120)
                old.terminate()
                with suppress(subprocess.TimeoutExpired):
                    old.wait(GRACE_SECONDS)
                old.kill()
                old.wait()

    def _kill_all(self):
        self._project.python = None  # A fault that is still going must start no more.
        for process in self._project.processes:
            process.kill()
            process.wait()

    def _leader(self):
        """Its seat, once there is one that no other fault has struck."""
        with suppress(psycopg.OperationalError, sqlite3.OperationalError):
            for seat in self._seats_where("leader > 0"):
                if not self._victims[seat].locked():
                    return [seat]
        self.supervise()
        time.sleep(0.1)
        return None

    @contextmanager
    def _killed(self, seat):
        with self._victims[seat]:
            self.workers[seat].kill()
            self.workers[seat].wait()
            yield
            self._spawn(seat)

    @contextmanager
    def _frozen(self, seat):
        with self._victims[seat]:
            worker, began = self.workers[seat], time.monotonic()
            worker.send_signal(signal.SIGSTOP)
            yield
            self.freezes.append(Freeze(worker.pid, began, time.monotonic()))
            worker.send_signal(signal.SIGCONT)

    def kill_worker(self, dice):
        return self._killed(dice.randrange(SEATS))

    def kill_leader(self, dice):
        return self._killed(*until(self._leader, 90))

    def freeze_worker(self, dice):
        return self._frozen(dice.randrange(SEATS))

    def freeze_leader(self, dice):
        return self._frozen(*until(self._leader, 90))

    @contextmanager
    def skew_clock(self, dice):
        """One replica's, by up to a day. SQLite's replicas share a host, so there the clock steps for them all."""
        on_sqlite = self.kind == "sqlite"
        seats = range(SEATS) if on_sqlite else [dice.randrange(SEATS)]
        seconds = dice.choice([-1, 1]) * dice.choice([3, 10] if on_sqlite else [10, 3600, 86400])

        def step(to):
            for seat in seats:
                self._skews[seat] = to

        step(seconds)
        yield
        step(0)

    @contextmanager
    def fill_disk(self, dice):
        """On SQLite no worker can write to any file, its log included. On PostgreSQL a trigger refuses each write."""
        if self.kind == "sqlite":
            workers = list(self.workers)
            _limit_files(workers, 0)
            yield
            _limit_files(workers, resource.RLIM_INFINITY)
        else:
            (flag := self.postgres.folder / "data" / "full").touch()
            yield
            flag.unlink()

    @contextmanager
    def hold_write_lock(self, dice):
        with closing(connect(self.database)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def crash_postgres(self, dice):
        self.postgres.stop()
        yield
        self.postgres.start()

    @contextmanager
    def cut_connections(self, dice):
        for proxy in self.proxies:
            proxy.cut()
        yield
        for proxy in self.proxies:
            proxy.cut()

    def delay_connections(self, dice):
        return _switched_on([proxy.delay for proxy in self.proxies])

    def blackhole(self, dice):
        return _switched_on([proxy.blackhole for proxy in self.proxies])

    def partition_worker(self, dice, among=range(SEATS)):
        """It still reaches the receiver, and the others still reach the database."""
        return _switched_on([self.proxies[dice.choice(among)].blackhole])

    def seats_running(self, key_start):
        running = f"SELECT worker FROM onceper_jobs WHERE state = 'running' AND key LIKE '{key_start}%'"
        return self._seats_where(f"id IN ({running})")

    def _seats_where(self, condition):
        pids = {pid for (pid,) in sql(self.database, f"SELECT pid FROM onceper_workers WHERE {condition}")}
        return [seat for seat, worker in enumerate(self.workers) if worker.pid in pids and worker.poll() is None]

    @contextmanager
    def deploy(self, dice):
        """In turn, deploys rename a job, rename the cron, edit the fan-outs' specs and rename their listings."""
        self.settings = self.settings._replace(deploys=self.settings.deploys + 1)
        self._replace_workers()
        yield


@contextmanager
def _switched_on(switches):
    for switch in switches:
        switch(True)
    yield
    for switch in switches:
        switch(False)


def _has_started(worker):
    """The line that says so is lost if the disk is full just then."""
    return " started on " in (output := worker.output()) or " done: " in output


def _limit_files(workers, size):
    for worker in workers:
        if worker.poll() is None:
            with suppress(ProcessLookupError):
                resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
