import time
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from tests.processes.stage import LEASE, Stage, logged, stop
from tests.servers import Postgres


@pytest.fixture(scope="module")
def own_postgres():
    with Postgres(fsync="off") as server:  # the machine stays up, so a crash of the server loses no commit
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def stage(request, project):
    """A stage with `outage()`: SQLite's write lock is held, or PostgreSQL crashes and later restarts."""
    server = request.getfixturevalue("own_postgres") if request.param == "postgres" else None
    with closing(Stage(project, server.new_database() if server else str(project.folder / "jobs.db"))) as stage:
        stage.outage = (lambda: crashed(server)) if server else stage.write_lock
        yield stage


@contextmanager
def crashed(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def test_an_outage_longer_than_the_lease_repeats_no_job_and_puts_none_in_doubt(stage):
    workers, ending, lasting = [], [], []
    during, after = [], []
    # 20 runs fill a worker's slots, and 5 requests its share of an origin, so each of the two workers gets as many.
    counts = {"plain": 10, "repeatable": 10, "delivery": 3, "looked_up": 2}
    for number in range(2):
        keys = [f"{name}:{number}-{n}" for name in counts for n in range(counts[name])]
        during.append(stage.hold(*keys[::2]))
        after.append(stage.hold(*keys[1::2]))
        ending, lasting = ending + keys[::2], lasting + keys[1::2]
        stage.enqueue(*keys)
        workers.append(stage.worker())
        stage.arrived(*keys)
    leases = stage.leases().keys()
    assert {job.worker for job in stage.jobs.list(state="running")} == leases
    waiting = [f"delivery:waiting-{number}" for number in range(20)]
    stage.enqueue(*waiting)

    with stage.outage():
        for answer in during:
            answer.set()
        time.sleep(2 * LEASE)  # the length of the outage
    stage.reach("done", *ending, *waiting)
    stage.outlast_lease()
    assert set(stage.states(*lasting)) == {"running"}
    assert stage.leases().keys() == leases
    for answer in after:
        answer.set()
    stage.reach("done", *lasting)
    stop(*workers)

    assert stage.requests() == Counter(ending + lasting + waiting)
    assert {(job.attempt, job.error_class) for job in map(stage.jobs.get, ending + lasting)} == {(1, None)}
    # One that was claimed just before the outage gets its mark too late, and so sends nothing at that try.
    assert {entry.outcome for key in waiting for entry in stage.jobs.get(key).history} <= {"withheld", "ok"}
    assert not any("Traceback" in worker.output() for worker in workers)


def test_a_stop_keeps_its_timeout_while_the_database_is_down(stage):
    answer = stage.hold("plain:1")
    stage.enqueue("plain:1")
    worker = stage.worker("--timeout", "0.3s")
    stage.arrived("plain:1")
    with stage.outage():
        answer.set()
        worker.terminate()
        assert worker.wait(8) == 0
    logged(worker, "outcome not recorded at stop: plain:1 (ok)")
    assert "Traceback" not in worker.output()
