import signal
from collections import Counter

import pytest

from tests.processes.stage import kill, logged, stop
from tests.support import sql, until


@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [(signal.SIGKILL, -signal.SIGKILL, "worker_lost"), (signal.SIGTERM, 0, "stopped")],
    ids=["killed", "stop_timed_out"],
)
def test_an_accepted_request_whose_worker_ends_is_done_by_its_lookup_or_else_unknown(stage, how, status, cause):
    keys = ["looked_up:1", "delivery:1"]
    stage.set_time("2026-10-19T08:00Z")
    stage.hold(*keys)
    stage.enqueue(*keys)
    first = stage.worker("--timeout", "0.1s")
    stage.arrived(*keys)
    first.send_signal(how)
    assert first.wait(20) == status

    second = stage.worker()
    until(lambda: stage.states(*keys) == ["queued", "unknown"])
    stage.set_time("2026-10-20T08:00Z")  # the lookup is due, as any retry would be
    stage.reach("done", "looked_up:1")
    stop(second)

    assert stage.requests() == Counter(keys)
    assert [entry.outcome for entry in stage.jobs.get("looked_up:1").history] == [cause, "happened"]
    held = stage.jobs.get("delivery:1")
    assert (held.state, held.error_class) == ("unknown", cause)


def test_of_a_frozen_workers_late_outcomes_only_success_changes_anything(stage):
    succeeding = ["plain:ok", "delivery:ok"]
    failing = {"plain:permanent": 400, "plain:transient": 500, "delivery:refused": 400, "delivery:busy": 429}
    statuses = dict.fromkeys(succeeding, 200) | failing | {"repeatable:1": 400}
    answers = [stage.hold(key, status=status) for key, status in statuses.items()]
    second_run = stage.hold("repeatable:1")
    stage.enqueue(*statuses)
    frozen = stage.worker()
    stage.arrived(*statuses)
    stage.freeze(frozen)

    other = stage.worker()
    stage.reach("unknown", *succeeding, *failing)
    stage.arrived("repeatable:1", "repeatable:1")
    before = {key: stage.jobs.get(key) for key in [*failing, "repeatable:1"]}
    for answer in answers:
        answer.set()
    frozen.send_signal(signal.SIGCONT)
    stage.reach("done", *succeeding)
    logged(frozen, "ended after it was taken from this worker", times=len(before))
    assert {key: stage.jobs.get(key) for key in before} == before

    second_run.set()
    stop(other)
    stage.enqueue("plain:afterwards")  # only the thawed worker is left
    stage.reach("done", "repeatable:1", "plain:afterwards")
    stop(frozen)
    assert stage.requests() == Counter([*statuses, "repeatable:1", "plain:afterwards"])


def test_a_repeatable_job_that_kills_its_worker_fails_and_its_neighbours_are_done(stage):
    neighbours = [f"repeatable:{number}" for number in range(4)]
    stage.hold(*neighbours)
    die = stage.hold("repeatable:poison", status=410)
    stage.replies["repeatable:poison"] += [410] * 10
    stage.enqueue(*neighbours[:2], "repeatable:poison", *neighbours[2:])
    workers = [stage.worker()]
    stage.arrived("repeatable:poison", *neighbours)
    workers += stage.workers(3)
    die.set()
    stage.reach("done", *neighbours)
    until(lambda: stage.jobs.get("repeatable:poison").finished_at)

    poison = stage.jobs.get("repeatable:poison")
    assert (poison.state, poison.error_class) == ("failed", "worker_lost")
    requests = stage.requests()
    assert requests.pop("repeatable:poison") == 3 and set(requests.values()) <= {2, 3}
    assert Counter(worker.poll() for worker in workers) == {-signal.SIGKILL: 3, None: 1}


def test_after_a_kill_short_jobs_do_not_wait_behind_a_long_one(stage):
    long, short = "repeatable:0", [f"repeatable:{number}" for number in range(1, 11)]
    stage.hold(long, long, *short)
    stage.enqueue(long, *short)
    first = stage.worker()
    stage.arrived(long, *short)
    kill(first)
    stage.worker()
    stage.reach("done", *short)
    assert stage.states(long) == ["running"]


def test_a_long_job_that_has_lost_two_workers_holds_up_only_those_of_its_name_that_have_too(stage):
    keys = ["repeatable:0", "repeatable:1", "exported:0"]
    stage.hold(*keys * 2, *keys[:2])
    stage.enqueue(*keys)
    for losses in (1, 2):
        worker = stage.worker()
        stage.arrived(*keys * losses)
        kill(worker)
    stage.worker()
    stage.reach("done", "exported:0")
    until(lambda: sorted(stage.states(*keys[:2])) == ["queued", "running"])


@pytest.mark.parametrize(("moment", "attempt"), [("before commit", 2), ("after commit", 1)])
def test_complete_in_books_exactly_once_when_the_worker_is_killed(stage, moment, attempt):
    sql(stage.database, "CREATE TABLE ledger (attempt integer)")
    stage.hold(moment)
    stage.enqueue("book:1")
    first = stage.worker()
    stage.arrived(moment)
    kill(first)

    second = stage.worker()
    logged(second, "taking its jobs back")
    stage.reach("done", "book:1")
    stop(second)

    assert sql(stage.database, "SELECT attempt FROM ledger") == [(attempt,)]
    assert stage.requests() == {"before commit": attempt, "after commit": 1}
