import time

from onceper import App, Request
from onceper.store.drivers.postgres import Postgres
from onceper.testing import Receiver, Reply
from tests.support import until


def test_a_clock_that_steps_forward_does_not_cut_short_the_wait_for_a_lookups_no(database, monkeypatch):
    app, at_work = App(database), [True]
    with Receiver(Reply(504, acts=True)) as receiver:
        hook = app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True, backoff=0.05)
        hook.lookup(lambda: not at_work)
        with app:
            hook.enqueue(1, key="1")
            until(lambda: app.jobs.get("hook:1").in_doubt_since)
            host, server = time.time, Postgres.server_time
            monkeypatch.setattr(time, "time", lambda: host() + 3600)
            monkeypatch.setattr(Postgres, "server_time", lambda self: server(self) + 3600)
            until(lambda: any(entry.what == "lookup" for entry in app.jobs.get("hook:1").history))
            at_work.clear()
            until(lambda: app.jobs.get("hook:1").state == "done")
    assert receiver.effects == {"hook:1": 1}
