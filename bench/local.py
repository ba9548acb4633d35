"""Listing a million subjects in 400 zones with `local=True`, beside a plain fan-out.

Each listing runs in a process of its own, with the jobs paused. It needs Linux.
`python -m bench.local 50000` lists fewer.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from zoneinfo import available_timezones

from bench.common import databases, stopwatch
from onceper import App, Subject
from onceper.testing import Clock, wait
from tests.support import sql, until

ZONES = sorted(name for name in available_timezones() if "/" in name)[:400]
SCHEDULES = [f"0 8 * * {day}" for day in range(7)]
WEEK = "2026-W43"
# Any write to a job changes one of these.
FINGERPRINT = "SELECT count(*), sum(revision), max(listed_at) FROM onceper_jobs WHERE kind = 'subject'"


def listings_done(app):
    return app.jobs.counts("customers", period=WEEK)["done"]


def list_once(database, count, *, local, at):
    """Start a worker at an instant when a listing of the week is due, and measure it until that has ended."""
    clock = Clock("2026-10-18T09:00Z")
    app = App(database, zone="Europe/Paris", clock=clock)
    digest = app.job(lambda customer: None, name="digest")

    @app.fan_out(digest, "0 8 * * MON", period="week", local=local)
    def customers(period):
        if str(period) == WEEK:
            for id in range(count):
                yield Subject(id, ZONES[id % 400], SCHEDULES[id % 7]) if local else id

    app.pause(digest, working=True)
    if at == "first":
        wait(app)
    clock.set({"first": "2026-10-18T10:00Z" if local else "2026-10-19T06:00Z", "again": "2026-10-18T11:00Z"}[at])
    before, cpu = listings_done(app), time.process_time()
    with stopwatch() as seconds:
        app.start()
        while listings_done(app) == before:
            time.sleep(0.1)
        app.stop()
    assert app.jobs.counts(digest, period=WEEK).total() == count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds(), "cpu": time.process_time() - cpu, "megabytes": peak}))


def server_cpu(database):
    """The CPU seconds of PostgreSQL's connections that have ended, which Linux adds to their parent's account."""
    if not database.startswith("postgresql:"):
        return 0
    others = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    until(lambda: not sql(database, others))
    [(checkpointer,)] = sql(database, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    server = process_figures(checkpointer)[1]
    return sum(map(int, process_figures(server)[13:15])) / os.sysconf("SC_CLK_TCK")


def process_figures(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def measured(what, database, count, mode, at):
    command = [sys.executable, "-m", "bench.local", str(count), database, mode, at]
    before = server_cpu(database)
    taken = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    taken["cpu"] += server_cpu(database) - before
    print(f"{what}: {taken['seconds']:.1f} s, {taken['cpu']:.1f} s of CPU, {taken['megabytes']:.0f} MB")
    return taken


def main(count):
    for kind, new_database in databases():
        plain = measured(f"{kind}, plain", new_database(), count, "plain", "first")
        database = new_database()
        local = measured(f"{kind}, local", database, count, "local", "first")
        before = sql(database, FINGERPRINT)
        measured(f"{kind}, local with no change", database, count, "local", "again")
        assert sql(database, FINGERPRINT) == before
        seconds, cpu = (local[what] / plain[what] for what in ("seconds", "cpu"))
        more = local["megabytes"] - plain["megabytes"]
        print(
            f"{kind}: {seconds:.2f} times the time, {cpu:.2f} times the CPU, {more:+.0f} MB; no job was written again"
        )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        list_once(sys.argv[2], int(sys.argv[1]), local=sys.argv[3] == "local", at=sys.argv[4])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
