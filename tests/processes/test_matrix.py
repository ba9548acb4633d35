"""Each failure in the manual's failures.md, against each kind of receiver. They count requests and effects."""

import json
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from onceper.model import keys
from onceper.testing import Receiver, Reply
from tests.processes.stage import Stage, kill, stop
from tests.processes.test_outages import crashed, own_postgres  # noqa: F401
from tests.support import at, sql, until

pytestmark = pytest.mark.long

NAMES = ("dedupes", "asked", "neither")
WEEK, TICK = "2026-W43", "2026-10-19T08:00+02:00"
CUSTOMERS = [f"customer-{number}" for number in range(40)]
FIRST_CHUNK = CUSTOMERS[:16]  # what a listing that is held at HALFWAY has queued
HALFWAY = "20"

# A row of the matrix: for each of NAMES, the job's state, the requests that arrived, and how often the receiver acted.
ONCE = [("done", 1, 1)] * 3
ACTED_UNSEEN = [("done", 2, 1), ("done", 1, 1), ("unknown", 1, 1)]


def key(name, subject, again=""):
    return keys.of_subject(name, subject, WEEK, again)


def each(*subjects, again=""):
    return [key(name, subject, again) for name in NAMES for subject in subjects]


def listings():
    return [f"list_{name}:{WEEK}" for name in NAMES]


class Matrix(Stage):
    def __init__(self, project, database):
        super().__init__(project, database)
        self.receivers = {
            "dedupes": Receiver(script=self._reply, dedupes=True),
            "asked": self.receiver,
            "neither": Receiver(script=self._reply),
        }
        project.env |= {name.upper(): receiver.url for name, receiver in self.receivers.items()}
        project.env |= {"ONCEPER_APP": "tests.processes.apps.matrix:app", "SUBJECTS": " ".join(CUSTOMERS)}
        self.set_time("2026-10-18T12:00+02:00")

    def close(self):
        super().close()
        for receiver in self.receivers.values():
            receiver.close()

    def worker(self, **env):
        return super().worker(app="matrix", **env)

    def requests(self):
        return Counter(request.key for receiver in self.receivers.values() for request in receiver.requests)

    def at_rest(self):
        """Wait until no job is running or due, and return when those that wait are due."""

        def rest():
            now = time.time() + float((self.project.folder / "shift").read_text())
            # One statement, because `jobs.list` can miss a job that changes state while it reads.
            left = sql(self.database, "SELECT state, run_at FROM onceper_jobs WHERE state IN ('queued', 'running')")
            return all(state == "queued" and due > now for state, due in left) and [[due for _, due in left]]

        return until(rest)[0]

    def run_out(self):
        """Move the clock over every backoff, until each job has ended."""
        for _ in range(8):
            if not (due := self.at_rest()):
                return
            self.set_time(datetime.fromtimestamp(max(due) + 1, UTC).isoformat())
        pytest.fail("the retries do not end")

    def status(self):
        done = self.project.command("status", "--json")
        found = json.loads(done.stdout)
        assert done.returncode == (2 if "error" in found else 1 if found["problems"] else 0)
        return found

    def problems(self):
        return {(problem.get("name"), problem["kind"]) for problem in self.status()["problems"]}

    def replays(self, *options, **env):
        """Start a replay of each name, all at once."""
        command = ["-m", "onceper", "replay", "--yes", "--json", *options]
        return [self.project.python(*command, name, WEEK, **env) for name in NAMES]

    def shows(self, expected, again=""):
        """These subjects, and no others, have one job for each receiver, and each ended as its row says."""
        jobs = [job for name in NAMES for job in self.jobs.list(name=name, limit=None) if (job.again or "") == again]
        assert sorted(job.key for job in jobs) == sorted(each(*expected, again=again))
        by_key, requests = {job.key: job for job in jobs}, self.requests()

        def cell(name, subject):
            job = by_key[key(name, subject, again)]
            return job.state, requests[job.idempotency_key], self.receivers[name].effects[job.idempotency_key]

        assert {subject: [cell(name, subject) for name in NAMES] for subject in expected} == expected
        assert requests.keys() <= {job.idempotency_key for job in self.jobs.list(limit=None)} | {*listings()}


def queued_by(replays):
    assert [process.wait(60) for process in replays] == [0] * len(replays), [process.output() for process in replays]
    return sum(json.loads(process.output())["new"] for process in replays)


@pytest.fixture(params=["sqlite", "postgres"])
def matrix(request, project):
    server = request.getfixturevalue("own_postgres") if request.param == "postgres" else None
    with closing(Matrix(project, server.new_database() if server else str(project.folder / "jobs.db"))) as matrix:
        matrix.outage = (lambda: crashed(server)) if server else matrix.write_lock
        yield matrix


def test_429_500_and_a_late_reply(matrix):
    busy = Reply(429, headers={"Retry-After": 600})
    scripts = {
        "429": [busy],
        "429-always": [busy] * 9,
        "500-before": [Reply(500)],
        "500-after": [Reply(500, acts=True)],
        "500-always": [Reply(500)] * 9,
        "late": [Reply(200, hold=threading.Event())],
    }
    for subject, replies in scripts.items():
        for one in each(subject):
            matrix.replies[one].extend(replies)
    worker = matrix.worker(SUBJECTS=" ".join(scripts), TIMEOUT="3s")
    matrix.set_time(TICK)
    matrix.arrived(*each(*scripts))
    matrix.at_rest()
    assert all(matrix.jobs.get(one).run_at >= at(TICK) + timedelta(seconds=600) for one in each("429"))
    assert [job["retries"]["http_429"] for name, job in matrix.status()["jobs"].items() if name in NAMES] == [2] * 3

    matrix.run_out()
    stop(worker)
    matrix.shows(
        {
            "429": [("done", 2, 1)] * 3,
            "429-always": [("failed", 3, 0)] * 3,
            "500-before": [("done", 2, 1), ("done", 2, 1), ("unknown", 1, 0)],
            "500-after": ACTED_UNSEEN,
            "500-always": [("unknown", 3, 0), ("failed", 3, 0), ("unknown", 1, 0)],
            "late": ACTED_UNSEEN,
        }
    )
    problems = matrix.status()["problems"]
    [origin] = [problem["origin"] for problem in problems if problem["origin"]]
    assert {(problem["name"], problem["message"]) for problem in problems} == {
        ("dedupes", "1 job failed (http_429 1)"),
        ("dedupes", "1 job in doubt (http_500 1)"),
        ("asked", "2 jobs failed (http_429 1, http_500 1)"),
        ("neither", "1 job failed (http_429 1)"),
        ("neither", f"{origin}: 3 jobs in doubt (http_500 3)"),
        ("neither", "1 job in doubt (timeout 1)"),
    }


def test_a_worker_killed_halfway_through_the_fan_out_and_after_the_receiver_accepted(matrix):
    matrix.hold(*listings(), *each("customer-0"))
    first = matrix.worker(CALL_AT=HALFWAY)
    matrix.set_time(TICK)
    matrix.arrived(*listings(), *each("customer-0"))
    matrix.reach("done", *each(*FIRST_CHUNK[1:]))
    kill(first)
    assert [matrix.jobs.counts(name).total() for name in NAMES] == [len(FIRST_CHUNK)] * 3
    until(lambda: matrix.problems() == {(prefix + name, "past_lease") for name in NAMES for prefix in ("", "list_")})

    second = matrix.worker()
    matrix.run_out()
    stop(second)
    matrix.shows(dict.fromkeys(CUSTOMERS, ONCE) | {"customer-0": ACTED_UNSEEN})
    assert [(job.state, job.attempt) for job in map(matrix.jobs.get, listings())] == [("done", 2)] * 3
    assert matrix.problems() == {("neither", "in_doubt")}


def test_the_database_fails_between_a_send_and_its_record(matrix):
    matrix.project.env["SUBJECTS"] = "outlives dies"
    answer = matrix.hold(*each("outlives"))
    second_answer = matrix.hold(*each("dies"))
    first = matrix.worker()
    matrix.set_time(TICK)
    matrix.arrived(*each("outlives", "dies"))
    matrix.reach("done", *listings())

    # A locked SQLite file can still be read.
    trouble = {(name, "past_lease") for name in NAMES} if matrix.on_sqlite else {(None, "cannot_tell")}
    with matrix.outage():
        answer.set()
        until(lambda: matrix.problems() == trouble)
    matrix.reach("done", *each("outlives"))
    with matrix.outage():
        second_answer.set()
        until(lambda: matrix.problems() == trouble)
        kill(first)

    second = matrix.worker()
    matrix.run_out()
    stop(second)
    matrix.shows({"outlives": ONCE, "dies": ACTED_UNSEEN})
    assert matrix.problems() == {("neither", "in_doubt")}


def test_a_period_replayed_at_once_and_again_then_a_second_send_killed_halfway(matrix):
    for one in each("customer-1"):
        matrix.replies[one].append(Reply(403))
    for one in each("customer-2"):
        matrix.replies[one].append(Reply(500, acts=True))
    first = matrix.worker(SUBJECTS=" ".join(CUSTOMERS[:5]))
    matrix.set_time(TICK)
    matrix.arrived(*each(*CUSTOMERS[:5]))
    matrix.run_out()
    assert matrix.problems() == {*((name, "failed") for name in NAMES), ("neither", "in_doubt")}

    together = matrix.hold(*listings() * 2)
    replays = matrix.replays(CALL_AT="0") + matrix.replays(CALL_AT="0")
    matrix.arrived(*listings() * 2)
    together.set()
    assert queued_by(replays) == 3 * 35
    matrix.run_out()
    assert queued_by(matrix.replays()) == 0
    matrix.run_out()
    period = dict.fromkeys(CUSTOMERS, ONCE) | {"customer-1": [("done", 2, 1)] * 3, "customer-2": ACTED_UNSEEN}
    matrix.shows(period)
    assert matrix.problems() == {("neither", "in_doubt")}

    # The command that queues the second send dies halfway, and so does the worker that sends it.
    again = "incident-42"
    matrix.hold(*listings(), *each("customer-0", again=again))
    replays = matrix.replays("--again", again, CALL_AT=HALFWAY)
    matrix.arrived(*listings() * 3, *each("customer-0", again=again))
    matrix.reach("done", *each(*FIRST_CHUNK[1:], again=again))
    for process in (*replays, first):
        kill(process)
    second = matrix.worker()
    assert queued_by(matrix.replays("--again", again)) == 3 * (len(CUSTOMERS) - len(FIRST_CHUNK))
    matrix.run_out()
    stop(second)
    matrix.shows(period)
    matrix.shows(dict.fromkeys(CUSTOMERS, ONCE) | {"customer-0": ACTED_UNSEEN}, again)
    [problem] = matrix.status()["problems"]
    assert (problem["name"], problem["message"][:15]) == ("neither", "2 jobs in doubt")
