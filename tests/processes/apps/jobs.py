"""One job of each kind. Each reaches the receiver under its own key, and does what the answer says."""

import os
import signal
from contextlib import closing

from onceper import App, Permanent, Request, Run
from tests.processes.apps.common import RECEIVER, ask_receiver, call, settings

DIE = 410  # the answer that makes a handler kill its worker

app = App(**settings())


def work(payload: str, run: Run) -> None:
    status = call(run.key)
    if status == DIE:
        os.kill(os.getpid(), signal.SIGKILL)
    if status >= 500:
        raise ConnectionError(status)
    if status >= 400:
        raise Permanent(str(status))


def send(payload: str) -> Request:
    return Request(RECEIVER, json=payload)


plain = app.job(work, name="plain")
repeatable = app.job(work, name="repeatable", if_unknown="retry")
exported = app.job(work, name="exported", if_unknown="retry")
delivery = app.delivery(send, name="delivery", allow_private=True)
looked_up = app.delivery(send, name="looked_up", allow_private=True)
looked_up.lookup(ask_receiver)


@app.job(if_unknown="retry")
def book(payload: str, run: Run) -> None:
    """Writes a row in the table `ledger`, and calls the receiver on each side of the commit."""
    from tests.support import connect

    with closing(connect(os.environ["ONCEPER_DATABASE_URL"])) as connection:
        connection.execute(f"INSERT INTO ledger VALUES ({run.attempt:d})")
        run.complete_in(connection)
        call("before commit")
        connection.commit()
        call("after commit")


@app.job(if_unknown="retry")
def create_task(payload: str, run: Run) -> None:
    from tests.support import connect

    with closing(connect(os.environ["ONCEPER_DATABASE_URL"])) as connection:
        connection.execute(f"INSERT INTO tasks VALUES ('{run.key}')")
        run.complete_in(connection)
        connection.commit()
