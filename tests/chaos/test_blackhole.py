import pytest

from onceper import App
from onceper.store.drivers import pool
from tests.chaos.network import Proxy
from tests.support import until


@pytest.mark.parametrize("database", ["postgres", "pgbouncer"], indirect=True)
def test_a_worker_gives_up_connections_that_never_answer_again(database, monkeypatch):
    monkeypatch.setattr(pool, "PATIENCE", dict.fromkeys(pool.PATIENCE, 1))
    port, ran = database.rpartition(":")[2].partition("/")[0], []
    with Proxy(int(port)) as proxy:
        worker, caller = App(database.replace(f":{port}/", f":{proxy.port}/"), lease=1), App(database)
        worker.job(name="note")(lambda text: ran.append(text))
        note = caller.job(name="note")(lambda text: None)
        try:
            worker.start()
            note.enqueue("before")
            until(lambda: caller.jobs.counts() == {"done": 1})
            proxy.blackhole(True)
            proxy.blackhole(False)
            note.enqueue("after")
            until(lambda: caller.jobs.counts() == {"done": 2})
            until(lambda: not worker.engine.stalled())
        finally:
            worker.stop(0)
            caller.stop(0)
    assert ran == ["before", "after"]
