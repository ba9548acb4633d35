"""On a SQLite with the WAL-reset bug, no checkpoint of ours may run while another connection can restart the log."""

import os
import sqlite3
from contextlib import closing

import pytest

from onceper import App
from onceper.store.drivers import checkpoints
from tests.support import sql

BULKY = "x" * 100_000


@pytest.mark.parametrize(
    ("affected", "fixed"),
    [((3, 44, 5), (3, 44, 6)), ((3, 45, 0), (3, 44, 7)), ((3, 50, 6), (3, 50, 7)), ((3, 51, 2), (3, 51, 3))],
)
def test_the_versions_that_have_the_bug(affected, fixed):
    assert (checkpoints.has_reset_bug(affected), checkpoints.has_reset_bug(fixed)) == (True, False)


def test_the_file_is_written_only_by_checkpoints_during_which_nobody_can_write(tmp_path, monkeypatch):
    path, connect, could_write = tmp_path / "jobs.db", sqlite3.connect, []

    class Watched(sqlite3.Connection):
        def execute(self, statement, *params):
            if "wal_checkpoint" in statement:
                with closing(connect(path, timeout=0)) as rival:
                    try:
                        could_write.append(bool(rival.execute("BEGIN IMMEDIATE")))
                    except sqlite3.OperationalError:
                        could_write.append(False)
            return super().execute(statement, *params)

    monkeypatch.setattr(checkpoints, "has_reset_bug", lambda version: True)
    monkeypatch.setattr(sqlite3, "connect", lambda *args, **options: connect(*args, factory=Watched, **options))
    app = App(path)
    job = app.job(lambda payload: None, name="job")
    job.enqueue("first")
    for _ in range(200):
        size, made = path.stat().st_size, len(could_write)
        job.enqueue(BULKY)
        assert (path.stat().st_size > size) == (len(could_write) > made)
        assert os.path.getsize(f"{path}-wal") < 1.1 * checkpoints.LOG_BYTES
    app.stop()
    assert 3 <= len(could_write) <= 10
    assert not any(could_write)


def test_processes_that_write_at_once_keep_every_commit_and_a_short_log(project):
    project.write(f"""
        import os
        from onceper import App
        from onceper.store.drivers import checkpoints

        checkpoints.has_reset_bug = lambda version: True
        job = App("jobs.db").job(lambda payload: None, name="job")
        largest = 0
        for _ in range(200):
            job.enqueue("x" * {len(BULKY)})
            largest = max(largest, os.path.getsize("jobs.db-wal"))
        print(largest)
    """)
    processes = [project.python("jobs.py") for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert max(int(process.output()) for process in processes) < 8 * checkpoints.LOG_BYTES  # of 80 MB written
    database = str(project.folder / "jobs.db")
    assert sql(database, "SELECT count(*) FROM onceper_jobs") == [(800,)]
    assert sql(database, "PRAGMA integrity_check") == [("ok",)]
