"""The peak memory of one worker while a fan-out lists and queues its subjects. It reads /proc, so it needs Linux.

The worker is a real `onceper run`, which meanwhile delivers to a receiver on loopback.
"""

import argparse
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.processes.stage import Stage, kill
from tests.servers import Postgres
from tests.support import Project

LIMIT_MB = 150
LISTING = "customers:2026-W43"


def peak_mb(process):
    """Unlike getrusage, this leaves out what the process held as a copy of its parent."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def measure(database, subjects):
    """Print one line, and return whether every subject was queued within the limit."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Stage(Project(Path(folder)), database or f"{folder}/jobs.db")) as stage,
    ):
        if stage.jobs.counts().total():
            raise SystemExit("the database already holds jobs: give an empty one")
        stage.set_time("2026-10-18T12:00+02:00")
        worker = stage.worker(app="digest", CUSTOMERS=str(subjects), LEASE="30")
        try:
            idle, began = peak_mb(worker), time.monotonic()
            stage.set_time("2026-10-19T08:00+02:00")
            while not ((listing := stage.jobs.get(LISTING)) and listing.state == "done"):
                if worker.poll() is not None or (listing and listing.error_class):
                    raise SystemExit(f"the fan-out did not finish:\n{worker.output()[-2000:]}")
                time.sleep(0.1)
            peak, elapsed = peak_mb(worker), time.monotonic() - began
        finally:
            kill(worker)
        queued = stage.jobs.counts("digest").total()
        print(
            f"{'SQLite' if stage.on_sqlite else 'PostgreSQL'}: {queued:,} of {subjects:,} subjects queued in "
            f"{elapsed:.0f} s, {len(stage.receiver.requests):,} delivered meanwhile; "
            f"peak RSS {peak:.0f} MB ({idle:.0f} MB idle, limit {LIMIT_MB} MB)",
            flush=True,
        )
        return queued == subjects and peak < LIMIT_MB


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.fan_out_memory", description=__doc__)
    parser.add_argument(
        "--database", metavar="URL", help="an empty database, which is left full (default: a throwaway of each kind)"
    )
    parser.add_argument("--subjects", metavar="N", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.subjects < 1:
        parser.error("--subjects must be 1 or more")
    if options.database:
        # The worker runs in another folder, so a SQLite path is made absolute.
        database = options.database if "://" in options.database else str(Path(options.database).resolve())
        return measure(database, options.subjects)
    on_sqlite = measure(None, options.subjects)
    with Postgres() as server:
        return measure(server.new_database(), options.subjects) and on_sqlite


if __name__ == "__main__":
    raise SystemExit(not main())
