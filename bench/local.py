"""Listing a million subjects in 400 zones with `local=True`, beside a plain fan-out.

Each listing runs in a process of its own, with the jobs paused. `python -m bench.local 50000` lists fewer.
"""

import json
import resource
import subprocess
import sys
import time
from zoneinfo import available_timezones

from bench.common import databases, stopwatch
from onceper import App, Subject
from onceper.testing import Clock, wait
from tests.support import sql

ZONES = sorted(name for name in available_timezones() if "/" in name)[:400]
SCHEDULES = [f"0 8 * * {day}" for day in range(7)]
WEEK = "2026-W43"
# Any write to a job changes one of these.
FINGERPRINT = "SELECT count(*), sum(revision), max(listed_at) FROM onceper_jobs WHERE kind = 'subject'"


def list_once(database, count, *, local, at):
    """Start a worker at an instant when a listing of the week is due, and measure it until it is idle."""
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
    cpu = time.process_time()
    with stopwatch() as seconds:
        wait(app, 3600)
    assert app.jobs.counts(digest, period=WEEK).total() == count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"seconds": seconds(), "cpu": time.process_time() - cpu, "megabytes": peak}))


def measured(what, database, count, mode, at):
    command = [sys.executable, "-m", "bench.local", str(count), database, mode, at]
    taken = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{what}: {taken['seconds']:.1f} s, {taken['cpu']:.1f} s of the worker's CPU, {taken['megabytes']:.0f} MB")
    return taken


def main(count):
    for kind, new_database in databases():
        plain = measured(f"{kind}, plain", new_database(), count, "plain", "first")
        database = new_database()
        local = measured(f"{kind}, local", database, count, "local", "first")
        before = sql(database, FINGERPRINT)
        measured(f"{kind}, local with no change", database, count, "local", "again")
        assert sql(database, FINGERPRINT) == before
        more = local["megabytes"] - plain["megabytes"]
        print(
            f"{kind}: {local['seconds'] / plain['seconds']:.2f} times as long, {more:+.0f} MB; the second wrote no job"
        )


if __name__ == "__main__":
    if len(sys.argv) > 2:
        list_once(sys.argv[2], int(sys.argv[1]), local=sys.argv[3] == "local", at=sys.argv[4])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
