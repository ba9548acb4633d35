"""onceper and its peers side by side. Each round measures each side in a new process, on a new database."""

import argparse
import json
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version
from tempfile import TemporaryDirectory, mkdtemp

from rich import box
from rich.console import Console
from rich.table import Table

from bench.sides import BACKLOG
from tests.servers import Postgres, free_port
from tests.support import sql

PG, FILE, URL, SMTP = "<postgres>", "<sqlite>", "<receiver>", "<mail server>"
BUSY, RARE = "*/5 9-17 * * 1-5", "0 0 29 2 *"
PGQUEUER, HUEY = ("PgQueuer", "pgq.drain", PG), ("huey", "others.huey", FILE)
AIOHTTP = ("bare aiohttp", "others.bare_aiohttp", URL)
AIOSMTPLIB = ("bare aiosmtplib", "others.bare_aiosmtplib", SMTP)

# The work, its unit, our side, the peer's name and side, and the ratio that we aim for.
WORK = [
    ("drain, PostgreSQL, async handler", "/s", ("ours.drain", PG), PGQUEUER, 2.2),
    ("the same, plain handler", "/s", ("ours.drain", PG, "plain"), PGQUEUER, 1),
    ("the same, async, 20 in flight", "/s", ("ours.drain", PG, "async", "20"), PGQUEUER, 1.5),
    ("the same, safe to repeat", "/s", ("ours.drain", PG, "async", "20", "0", "retry"), PGQUEUER, 1.5),
    ("the same, 100 in flight, 1,000 subjects", "/s", ("ours.drain", PG, "async", "100", "1000"), PGQUEUER, 1.5),
    ("the same, plain handler, 20 in flight", "/s", ("ours.drain", PG, "plain", "20"), ("Celery", "prefork.celery"), 1),
    ("the same", "/s", ("ours.drain", PG, "plain", "20"), ("Dramatiq", "prefork.dramatiq"), 1),
    ("the same, the SQL alone", "/s", ("ours.sql_alone", PG), PGQUEUER, None),
    ("drain, SQLite, async handler", "/s", ("ours.drain", FILE), HUEY, 5),
    ("the same, plain handler", "/s", ("ours.drain", FILE, "plain"), HUEY, 5),
    ("the same, async, 20 in flight", "/s", ("ours.drain", FILE, "async", "20"), HUEY, None),
    ("the same, the SQL alone", "/s", ("ours.sql_alone", FILE), HUEY, None),
    ("bulk enqueue, PostgreSQL", "/s", ("ours.bulk", PG), ("PgQueuer", "pgq.bulk", PG), 1.2),
    ("single enqueue, PostgreSQL", "/s", ("ours.single", PG), ("PgQueuer", "pgq.single", PG), 1),
    ("enqueue to start, PostgreSQL", " ms", ("ours.latency", PG), ("PgQueuer", "pgq.latency", PG), 1),
    ("commit to start, PostgreSQL", " ms", ("ours.after_commit", PG), ("PgQueuer", "pgq.latency", PG), None),
    ("deliveries, PostgreSQL", "/s", ("ours.deliver", PG, URL), AIOHTTP, 0.6),
    ("deliveries, SQLite", "/s", ("ours.deliver", FILE, URL), AIOHTTP, 0.6),
    ("e-mails, PostgreSQL", "/s", ("ours.email", PG, SMTP), AIOSMTPLIB, 0.6),
    ("e-mails, SQLite", "/s", ("ours.email", FILE, SMTP), AIOSMTPLIB, 0.6),
    ("isolate=True, 2 children, PostgreSQL", "/s", ("prefork.ours", PG), ("Celery", "prefork.celery"), 1),
    ("isolate=True, 2 children, SQLite", "/s", ("prefork.ours", FILE), ("Celery", "prefork.celery"), 1),
    ("isolate=True, 20 children, PostgreSQL", "/s", ("prefork.ours", PG, "20"), ("Celery", "prefork.celery", "20"), 1),
    ("isolate=True, 20 children, SQLite", "/s", ("prefork.ours", FILE, "20"), ("Celery", "prefork.celery", "20"), 1),
    *(
        (f"next() on {spec}", "/s", ("others.next_runs", "onceper", spec), (peer, "others.next_runs", peer, spec), 2)
        for spec in (BUSY, RARE)
        for peer in ("cronsim", "croniter")
    ),
    (
        "import",
        " ms",
        ("others.import_ms", "from onceper import App"),
        ("APScheduler", "others.import_ms", "from apscheduler.schedulers.background import BackgroundScheduler"),
        1,
    ),
]


def side(*arguments):
    return [sys.executable, "-m", "bench.sides", *arguments]


@contextmanager
def receiver(kind="others.receiver", scheme="http"):
    with subprocess.Popen(side(kind, str(port := free_port())), stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield f"{scheme}://127.0.0.1:{port}"
        finally:
            process.kill()


def measure(call, server, folder, urls):
    """The result, and on PostgreSQL how many write transactions it took."""
    places = {PG: PG in call and server.new_database(), FILE: f"{mkdtemp(dir=folder)}/jobs.db", **urls}

    def transactions():
        return int(sql(server.url(), "SELECT pg_current_xact_id()")[0][0])

    sql(server.url(), "CHECKPOINT")
    before = transactions()
    result = json.loads(subprocess.check_output(side(*(places.get(word, word) for word in call))))
    commits = transactions() - before
    if places[PG]:
        server.drop_database(places[PG])
    return result if isinstance(result, dict) else {"": result}, commits


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("only", nargs="*", help="measure only the rows whose work or side holds one of these words")
    options = parser.parse_args()
    work = [row for row in WORK if not options.only or any(word in f"{row[0]} {row[2]}" for word in options.only)]
    results = {call: [] for row in work for call in (row[2], row[3][1:])}
    with (
        Postgres() as server,
        TemporaryDirectory() as folder,
        receiver() as url,
        receiver("others.mail_server", "smtp") as smtp,
    ):
        postgres = sql(server.url(), "SHOW server_version")[0][0].split()[0]
        for number in range(1, options.rounds + 1):
            print(f"round {number} of {options.rounds}", file=sys.stderr)
            for call, found in results.items():
                found.append(measure(call, server, folder, {URL: url, SMTP: smtp}))
    table = Table("work", "onceper", "peer", "ratio", "target", box=box.MARKDOWN)
    for name, unit, ours, (peer, *theirs), target in work:
        for figure in results[ours][0][0]:
            we, they = (statistics.median(r[figure] for r, _ in results[call]) for call in (ours, tuple(theirs)))
            ratio, digits = (we / they, 0) if unit == "/s" else (they / we, 1)
            verdict = f"{target}, {'met' if ratio >= target else 'missed'}" if target else ""
            cells = f"{we:,.{digits}f}{unit}", f"{peer}: {they:,.{digits}f}{unit}", f"{ratio:.2f}", verdict
            table.add_row(f"{name}, {figure}" if figure else name, *cells)
    console = Console(width=200, markup=False, highlight=False)
    console.print(table)
    for call, found in results.items():
        if call[0].endswith(".drain") and PG in call:
            console.print(f"commits per job, {' '.join(call)}: {statistics.median(n for _, n in found) / BACKLOG:.3f}")
    peers = ", ".join(
        f"{name} {version(name)}"
        for name in ("pgqueuer", "huey", "celery", "dramatiq", "aiohttp", "aiosmtplib", "cronsim", "croniter")
    )
    console.print(
        f"Medians of {options.rounds} rounds on {os.cpu_count()} {platform.machine()} cores, Python "
        f"{platform.python_version()}, PostgreSQL {postgres}, SQLite {sqlite3.sqlite_version}; {peers}"
    )


if __name__ == "__main__":
    main()
