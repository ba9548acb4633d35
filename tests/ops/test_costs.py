"""The cost of a repair follows its work. These count memory and rows, never time."""

import sys
from datetime import date, timedelta

import pytest

PEAK = """
    import sys
    from onceper import App
    from onceper.engine.cluster.prune import prune
    from onceper.testing import Clock

    def peak():
        with open("/proc/self/status") as file:
            return next(int(line.split()[1]) << 10 for line in file if line.startswith("VmHWM"))

    app = App(sys.argv[1], clock=Clock("2026-10-19T00:00Z"))
    app.jobs.counts()
    before = peak()
    cancelled = app.jobs.cancel(name="export")
    app.clock.advance("30d")
    prune(app.registry.runtime)
    print(cancelled, app.jobs.counts().total(), peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's peak memory from /proc")
def test_cancelling_and_pruning_large_jobs_does_not_take_the_memory_of_their_payloads(app, database, project):
    count, size = 400, 200_000
    app.job(lambda text: None, name="export").enqueue_many("x" * size for _ in range(count))
    project.write(PEAK)
    process = project.python("jobs.py", database)
    process.wait()
    cancelled, left, growth = map(int, process.output().split())
    assert (cancelled, left) == (count, 0) and growth < count * size / 4


def days(count):
    return [str(date(2026, 10, 17) - timedelta(back)) for back in range(count)]


@pytest.fixture
def reads(app, monkeypatch):
    """The rows of each read that the app makes."""
    app.fan_out(app.job(lambda customer: None, name="digest"), "@daily", period="day", name="all")(lambda period: [1])
    database, found = app.registry.runtime.store.database, []
    read_many = database.read_many

    def counted(*given, **options):
        answers = read_many(*given, **options)
        found.extend(answers)
        return answers

    monkeypatch.setattr(database, "read_many", counted)
    return found


@pytest.mark.parametrize("subject", [None, 1])
def test_a_replay_reads_no_more_rows_when_there_are_more_periods(app, reads, subject):
    costs = []
    for day in days(30):
        reads.clear()
        assert app.replay("digest", day, subject) == 1
        costs.append(sum(map(len, reads)))
    assert costs[-1] == costs[1]


def test_a_repair_across_periods_makes_no_query_for_each(app, reads):
    for day in days(60):
        app.replay("digest", day)
    app.jobs.cancel(name="digest")
    reads.clear()
    assert app.jobs.retry(name="digest", state="cancelled") == 60
    assert len(reads) < 10
