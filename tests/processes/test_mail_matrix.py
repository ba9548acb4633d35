"""Each failure of an e-mail in the manual's failures.md, with real workers and a real SMTP server."""

import threading
from contextlib import closing

import pytest

from tests.processes.stage import Stage, kill, stop
from tests.smtp import BREAK, MailServer
from tests.support import sql, until

STEPS = ("rcpt", "data", "body", "dot")


@pytest.fixture
def post(project, database):
    with MailServer() as server, closing(Stage(project, database)) as stage:
        project.env["SMTP"], stage.server = server.url, server
        yield stage


def address(name):
    return f"{name}@example.com"


def send(post, names):
    post.enqueue(*(f"mail:{address(name)}" for name in names))


def cells(post, names):
    """Once all have ended: each job's state, whether it was ever in doubt, and the copies that the server kept."""
    until(lambda: not sql(post.database, "SELECT 1 FROM onceper_jobs WHERE finished_at IS NULL"))
    jobs = {name: post.jobs.get(f"mail:{address(name)}") for name in names}
    return {name: (job.state, job.doubted, post.server.copies(address(name))) for name, job in jobs.items()}


def test_breaks_refusals_and_a_late_answer(post):
    late = threading.Event()
    rows = {
        "rcpt-break": ("rcpt", [BREAK], ("done", False, 1)),
        "data-break": ("data", [BREAK], ("done", False, 1)),
        "body-break": ("body", [BREAK], ("done", False, 1)),
        "dot-break": ("dot", [BREAK], ("unknown", True, 1)),
        "late": ("dot", [late], ("done", False, 1)),
        "421": ("dot", [421], ("done", False, 1)),
        "451": ("dot", [451], ("done", False, 1)),
        "451-always": ("dot", [451] * 3, ("failed", False, 0)),
        "550": ("dot", [550], ("failed", False, 0)),
        "greylisted": ("rcpt", [450, 450], ("done", False, 1)),
    }
    for name, (step, faults, _) in rows.items():
        post.server.faults[step, address(name)].extend(faults)
    post.server.faults["rcpt", address("bad")].append(550)
    three = "mail:" + ", ".join(map(address, ["first", "bad", "third"]))
    send(post, rows)
    post.enqueue(three)
    worker = post.worker(app="mail")
    until(lambda: post.server.copies(address("late")))
    post.outlast_lease()
    late.set()
    assert cells(post, rows) == {name: row[-1] for name, row in rows.items()}
    stop(worker)
    assert [post.server.copies(address(name)) for name in ("first", "bad", "third")] == [1, 0, 1]
    assert (post.jobs.get(three).state, post.jobs.get(three).error) == (
        "done",
        "left out: recipient 2 of 3 (550 5.1.1)",
    )


def test_a_worker_killed_at_each_step(post):
    for step in STEPS:
        post.server.faults[step, address(step)].append(threading.Event())
    send(post, STEPS)
    first = post.worker(app="mail")
    until(lambda: all((step, address(step)) in post.server.reached for step in STEPS))
    kill(first)
    second = post.worker(app="mail")
    assert cells(post, STEPS) == {
        "rcpt": ("done", False, 1),
        "data": ("unknown", True, 0),
        "body": ("unknown", True, 0),
        "dot": ("unknown", True, 1),
    }
    stop(second)
