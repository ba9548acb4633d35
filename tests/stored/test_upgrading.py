"""A deploy of this code while a real worker of the last release is at work."""

import os
import subprocess
import sys
import threading

import pytest

from onceper.testing import Receiver, Reply
from tests import released
from tests.support import sql, until

pytestmark = pytest.mark.long

APP = """
    import os
    from urllib.request import Request as Post, urlopen
    from onceper import App, Run

    app = App(lease="2s", zone="UTC")

    @app.job(settle=0)
    def charge(order: int, run: Run):
        urlopen(Post(os.environ["RECEIVER"], b"", {"Idempotency-Key": run.key})).close()

    charge.lookup(lambda: False)  # true for as long as the receiver has not answered

    @app.cron("@every 1s")
    def tick(run: Run):
        charge(0, run)
"""


def test_the_old_worker_is_refused_and_nothing_that_it_has_begun_is_done_twice(database, project, tmp_path):
    answer = threading.Event()
    old_code = {"PYTHONPATH": released.unpack(tmp_path / "released")}
    project.write(APP)
    receiver = Receiver(script=lambda request: Reply(hold=answer) if request.key == "charge:slow" else 200)
    with receiver:
        project.env |= {"ONCEPER_DATABASE_URL": database, "RECEIVER": receiver.url}
        old = project.worker(**old_code)
        assert project.command("enqueue", "charge", "1", "--key", "slow", **old_code).returncode == 0
        until(lambda: receiver.effects["charge:slow"] and len(receiver.effects) > 1)
        assert sql(database, "SELECT version FROM onceper_schema") == [(1,)]

        project.worker()
        until(lambda: "upgrade onceper" in old.output())
        refused = project.command("enqueue", "charge", "2", **old_code)
        assert refused.returncode == 2 and "upgrade onceper" in refused.stderr
        project.command("enqueue", "charge", "3", "--key", "new")
        states = "SELECT key, state FROM onceper_jobs WHERE name = 'charge' ORDER BY key"
        until(lambda: sql(database, states) == [("charge:new", "done"), ("charge:slow", "unknown")])
        ticks = len(receiver.effects)
        answer.set()
        until(lambda: len(receiver.effects) > ticks + 2)
        assert set(receiver.effects.values()) == {1}


BILLING = """
import sys
from onceper import App, testing

app = App(sys.argv[1], zone="UTC", clock=testing.Clock("2026-10-18T10:00Z"))

@app.job(name="{job}")
def bill(customer: int):
    sys.stdout.write(str(customer) + " ")

@app.fan_out(bill, "0 6 1 * *", period="month")
def customers(period):
    return [1, 2]

testing.wait(app)
{then}
testing.wait(app)
app.stop()
"""


@pytest.mark.parametrize("job", ["bill", "charge"])
@pytest.mark.parametrize(
    ("early", "later"),
    [
        ('bill.enqueue(1, key="1:2026-11")', 'testing.run_until(app, "2026-11-02T00:00Z")'),
        ('app.replay(bill, "2026-10", again="x")', 'app.replay(bill, "2026-10")'),
    ],
)
def test_a_subject_that_the_old_code_served_early_is_not_served_again(database, tmp_path, early, later, job):
    def served(job, then, **environment):
        script = tmp_path / "jobs.py"
        script.write_text(BILLING.format(job=job, then=then))
        return subprocess.check_output([sys.executable, script, database], env=os.environ | environment).split()

    before = served("bill", early, PYTHONPATH=released.unpack(tmp_path / "released"))
    after = served(job, later)
    assert before and sorted(before + after) == [b"1", b"2"]
