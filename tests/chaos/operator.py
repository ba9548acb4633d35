"""Someone who repairs things in the middle of the faults. Each of these lasts while its block does, as a fault does."""

import time
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from onceper.errors import DatabaseError, NotFound, Refused
from tests.chaos.app import FANNED_OUT, KINDS, TIMEOUT, UNGUARDED, build, lasting, subjects
from tests.chaos.judge import name_of

DISMISSED_AT_ONCE = 3


def carrying_on():
    """An operator shrugs at an outage or a refusal."""
    return suppress(DatabaseError, NotFound, Refused)


def has_lost_three_workers(job):
    """Such a job is given up on, whatever its options, since it may be what kills them."""
    return [entry.outcome for entry in job.history].count("worker_lost") >= 3


class Operator:
    def __init__(self, cluster, ledger):
        self.faults = [self.confirm_late, self.dismiss, self.retry_and_replay, self.prune]
        self.resolved = Counter()  # by whether it had happened
        self.dismissed = set()
        self.suspects = 0
        self._cluster = cluster
        self._ledger = ledger

    @contextmanager
    def command(self):
        """As a command does, it loads the code that is deployed just now."""
        app, jobs = build(self._cluster.database, self._cluster.settings)
        try:
            yield app, jobs
        finally:
            app.stop(0)

    def look_up_doubts(self, app):
        """Each job that only an operator can settle, and whether it has happened."""
        unknown = [job for job in app.jobs.list(state="unknown") if name_of(lasting(job.key)) in KINDS]
        jobs = [job for job in unknown if job.name in UNGUARDED or has_lost_three_workers(job)]
        time.sleep(TIMEOUT * bool(jobs))  # the receiver may be at work until then
        return [(job, lasting(job.key) in self._ledger) for job in jobs]

    def resolve(self, app, answers):
        for job, happened in answers:
            with carrying_on():
                self.resolved[happened] += app.jobs.resolve(job.key, happened=happened, seen=job.seen)

    def retry_suspects(self, app):
        suspects = filter(has_lost_three_workers, app.jobs.list(state="failed"))
        retried = sum(app.jobs.retry(job.key) for job in suspects if name_of(lasting(job.key)) in KINDS)
        self.suspects += retried
        return retried

    @contextmanager
    def confirm_late(self, dice):
        """The same answers are given again later, when some of those jobs have been sent and are in doubt anew."""
        with self.command() as (app, _):
            answers = []
            with carrying_on():
                answers = self.look_up_doubts(app)
            self.resolve(app, answers)
            yield
            self.resolve(app, answers)

    @contextmanager
    def dismiss(self, dice):
        """And then asks for them again, which must send none."""
        with self.command() as (app, _):
            with carrying_on():
                for job in app.jobs.list(name=dice.choice(UNGUARDED), state="unknown", limit=DISMISSED_AT_ONCE):
                    self.dismissed.add(job.key)
                    app.jobs.dismiss(job.key, seen=job.seen)
            yield
            for kind in UNGUARDED:
                with carrying_on():
                    app.jobs.retry(name=kind, state="cancelled")

    @contextmanager
    def retry_and_replay(self, dice):
        wave = dice.randrange(len(self._cluster.settings.waves))
        subject = dice.choice([None, *subjects(wave, 4)])  # a whole period is slow to list

        def press_everything():
            with self.command() as (app, jobs), carrying_on():
                for job in jobs.values():
                    app.jobs.retry(name=job, state=["queued", "failed"])
                app.replay(jobs[FANNED_OUT[wave % len(FANNED_OUT)]], f"{datetime.now(UTC):%Y-%m-%d}", subject)

        press_everything()
        yield
        press_everything()

    @contextmanager
    def prune(self, dice):
        with self.command() as (app, _), carrying_on():
            app.ops.prune(confirm_keep=False)
        yield
