"""A marker is planted wherever a secret can be, and must show in no log, error, record or output."""

import socket
import threading
from pathlib import Path

import pytest

from onceper.testing import Reply
from tests.processes.stage import logged, stop
from tests.servers import PASSWORD as MARKER
from tests.servers import free_port
from tests.support import sql, until

pytestmark = pytest.mark.long

WEEK = "2026-W43"


def reply(status, **options):
    return Reply(status, headers={"Location": f"/{MARKER}", "Retry-After": MARKER}, body=MARKER, **options)


REPLIES = {
    "ok": reply(200),
    "http_302": reply(302),
    "http_400": reply(400),
    "http_429": reply(429),
    "http_500": reply(500),
    "timeout": reply(200, hold=threading.Event()),
    "disconnect": reply(200, disconnect=True),
    "garbled": Reply(20, headers={"X-Long": MARKER * 10_000}),  # not even its status can be read
}
SUBJECTS = [*REPLIES, "refused", "malformed", "raises", "bad-header"]


def stored(stage):
    if stage.on_sqlite:  # free pages and the write-ahead log too
        return "".join(file.read_text("latin-1") for file in Path(stage.database).parent.glob("jobs.db*"))
    tables = sql(stage.database, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return "".join(str(sql(stage.database, f"SELECT * FROM {table}")) for (table,) in tables)


def leaks(texts):
    return [(where, line) for where, text in texts.items() for line in text.splitlines() if MARKER in line]


def test_no_outcome_and_no_command_shows_the_marker(stage):
    project, keys = stage.project, [f"digest:{subject}:{WEEK}" for subject in SUBJECTS]
    assert stage.on_sqlite or MARKER in stage.database
    for key, answer in zip(keys, REPLIES.values(), strict=False):
        stage.replies[key].append(answer)
    stage.replies["asked:1"].append(reply(500))
    stage.replies[None].extend([reply(500)] * 15)  # the lookup's own requests
    project.env |= {"MARKER": MARKER, "SUBJECTS": " ".join(SUBJECTS), "CLOSED": f"http://127.0.0.1:{free_port()}"}
    stage.set_time("2026-10-18T12:00+02:00")
    worker = stage.worker("--log-level", "debug", app="secretive")
    stage.set_time("2026-10-19T08:00+02:00")
    stage.enqueue("blocked:1", "asked:1")
    logged(worker, "trouble: ", times=len(SUBJECTS))  # all but "ok", and the blocked one
    until(lambda: "cannot_tell" in [entry.outcome for entry in stage.jobs.get("asked:1").history])
    stop(worker)

    sent = next(request for request in stage.receiver.requests if request.key == keys[0])
    assert (sent.path.count(MARKER), sent.headers["X-Account"], sent.json) == (2, MARKER, {"token": MARKER})
    classes = {job.error_class for job in stage.jobs.list(limit=None)}
    assert classes >= {*REPLIES} - {"ok", "garbled"} | {"connect", "bad_url", "error", "blocked"}

    project.env["ONCEPER_APP"] = "tests.processes.apps.secretive:app"
    texts = {"log": worker.output(), "records": repr(stage.jobs.list(limit=None)), "database": stored(stage)}
    for command, shown in [
        ("status", "in doubt"),
        ("status --json", "in_doubt"),
        ("jobs --json --payload", "cannot use http://127.0.0.1"),
        ("show asked:1", "ClientResponseError"),
        (f"dry-run digest {WEEK} --show 20", "X-Account: ***"),
        (f"dry-run digest {WEEK} --show 20 --json", "cannot use http://127.0.0.1"),
        (f"retry digest:http_500:{WEEK}", "doubt"),
    ]:
        done = project.command(*command.split())
        texts[command] = done.stdout + done.stderr
        assert shown in texts[command]
    assert "cannot use http://127.0.0.1" in texts["database"]
    assert leaks(texts) == []


def test_a_database_that_cannot_be_used_does_not_show_its_password(project, postgres):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        addresses = [
            postgres.url("absent"),
            postgres.url() + "?sslmode=nonsense",
            f"postgresql://onceper:{MARKER}@{host}/shop",
            f"postgresql://onceper:{MARKER}%zz@{host}/shop",
            f"postgresql://onceper@{host}/shop?password={MARKER}",
            f"mysql://onceper:{MARKER}@{host}/shop",
        ]
        results = {address: project.command("--database", address, "status", "--json") for address in addresses}
    assert [done.returncode for done in results.values()] == [2] * len(addresses)
    assert leaks({address: done.stdout + done.stderr for address, done in results.items()}) == []
