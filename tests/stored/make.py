"""Writes the stored databases: `python -m tests.stored.make`. Once a schema is released, its files never change."""

import re
import subprocess
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from onceper.store import schema
from onceper.testing import Clock, Receiver, Reply, run_until, wait
from tests.servers import Postgres
from tests.stored.shop import Shop
from tests.support import connect, sql, until

FOLDER = Path(__file__).parent


def make(database, dump):
    """Live through some days, and return a dump taken while runs are under way: to its reader, their worker is dead."""
    clock, release = Clock("2026-10-15T00:00Z"), threading.Event()
    replies = {"/doubts": Reply(500), "/unanswered": Reply(hold=release)}
    with Receiver(script=lambda request: replies.get(request.path, 200)) as receiver:
        shop = Shop(database, clock, receiver.url, release.wait)
        with shop.app as app:
            app.rules.create(shop.mail, "weekly", "0 9 * * MON", key="weekly")
            app.rules.pause(app.rules.create(shop.mail, "dormant", "0 9 * * *", key="dormant"))
            run_until(app, "2026-10-17T12:00Z")
            clock.set("2026-10-18T12:00Z")  # past a tick of the cron
            wait(app)
            app.pause(shop.report, by="operator")
            shop.report.enqueue("paused", key="paused")
            for payload in ("fine", "refuses", "stumbles", "doubts"):
                shop.mail.enqueue(payload, key=payload)
            shop.mail.enqueue("later", key="later", delay="2h")
            app.jobs.cancel(shop.mail.enqueue("unwanted", key="unwanted", delay="2h").key, by="operator")
            for job in (shop.hook, shop.charge):
                job.enqueue("doubts", key="doubts")
            wait(app)
            for job in (shop.mail, shop.index, shop.hook):
                job.enqueue("hangs", key="hangs")
            for job in (shop.hook, shop.charge):
                job.enqueue("unanswered", key="unanswered")
            try:
                receiver.wait_for(4)
                until(lambda: sql(database, "SELECT count(*) FROM onceper_jobs WHERE state = 'running'") == [(5,)])
                return dump(database)
            finally:
                release.set()


def dump_sqlite(database):
    with closing(connect(database)) as connection:
        connection.execute("BEGIN")
        return "\n".join(connection.iterdump()) + "\n"


def dump_postgres(server):
    def dump(database):
        options = ["--column-inserts", "--no-owner", "--no-privileges"]
        command = [server.binary.with_name("pg_dump"), *options, database]
        text = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
        return re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", text)  # comments, psql's commands and one version's settings

    return dump


def main():
    def write(dialect, text):
        file = FOLDER / f"{dialect}-{len(schema.migrations(dialect)):04}.sql"
        file.write_text(text, "utf-8")
        print(f"wrote {file}")

    with tempfile.TemporaryDirectory() as folder:
        write("sqlite", make(f"{folder}/jobs.db", dump_sqlite))
    with Postgres(fsync="off") as server:
        write("postgres", make(server.new_database(), dump_postgres(server)))


if __name__ == "__main__":
    import logging
    import socket

    logging.disable()
    socket.gethostname = lambda: "host"  # the files should not name the machine that made them
    main()
