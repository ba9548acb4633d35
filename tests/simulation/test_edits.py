"""Through any sequence of deploys, each tick or period that was owed has one run, or a record that says why not.

The histories are random and seeded, and use only public names. CONTRIBUTING.md says how to search for longer.
"""

import logging
import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile

import pytest

from onceper import App, Period, Run
from onceper.schedule import parse
from onceper.testing import Clock, wait
from tests.simulation.searching import RUNS, SEED

pytestmark = pytest.mark.long

# By the span in which each fires once. Those under None fire several times a day.
SPECS = {
    None: ["0 */8 * * *", "30 6,18 * * *"],
    "day": ["0 6 * * *", "5 6 * * *", "0 9 * * *", "0 20 * * *"],
    "week": ["0 6 * * MON", "0 9 * * MON", "0 6 * * THU"],
    "month": ["0 6 1 * *", "0 9 1 * *", "0 6 4 * *"],
}
LONGEST_STEP = {
    None: timedelta(days=1),
    "day": timedelta(days=4),
    "week": timedelta(days=9),
    "month": timedelta(days=33),
}
ZONES = ["Europe/Paris", "America/New_York", "Asia/Tokyo"]
CATCH_UPS = ["none", "latest", "all"]
SUBJECTS = ["ann", "bob"]
START = datetime(2026, 10, 29, 12, 1, tzinfo=UTC)  # a month's turn and New York's clock change are near


@dataclass(frozen=True)
class Version:
    """One deploy's code. It has a cron or, with a `job`, a fan-out whose period is the span."""

    span: str | None
    spec: str
    zone: str
    catch_up: str
    name: str
    job: str | None

    def ticks(self, after):
        schedule = parse(self.spec, self.zone)
        while True:
            yield (after := schedule.next(after))

    def ticks_between(self, start, end):
        return list(takewhile(lambda tick: tick <= end, self.ticks(start)))

    def has_tick(self, instant):
        return next(self.ticks(instant - timedelta(seconds=1))) == instant

    def occasion(self, tick):
        """What a tick is for: its day, week or month, or else its instant."""
        return str(Period.containing(tick, self.span, self.zone)) if self.span else tick.isoformat()


@dataclass(frozen=True)
class Stretch:
    start: datetime
    end: datetime
    versions: tuple[Version, ...]  # those that are deployed, whether or not they are up
    is_attended: bool  # they are up, and nothing is paused


@dataclass(frozen=True)
class Ran:
    at: datetime
    by: Version
    tick: datetime
    subject: str | None
    period: Period | None
    occasions: set[str]


class History:
    def __init__(self, database, chance, is_fan_out):
        self.database, self.chance = database, chance
        self.clock = Clock(START)
        self.story, self.stretches, self.starts = [], [], []
        self.runs = []
        self.records = {}  # the skipped jobs, noted before they are pruned
        self.apps = {}  # those that are up, by their version
        self.is_paused = False
        self.catch_ups = ["all"] if chance.random() < 0.3 else CATCH_UPS
        span = chance.choice([span for span in SPECS if span or not is_fan_out])
        spec, catch_up = chance.choice(SPECS[span]), chance.choice(self.catch_ups)
        self.version = Version(span, spec, ZONES[0], catch_up, "first", "bill" if is_fan_out else None)
        self.operator = App(database, clock=self.clock)
        self.start(self.version)

    def tell(self, text):
        self.story.append(f"{self.clock.now():%a %m-%d %H:%M}Z {text}")

    def start(self, version):
        self.tell(f"start {version}")
        self.starts.append((self.clock.now(), version))
        app = self.apps[version] = App(self.database, clock=self.clock, zone=version.zone)

        def note(subject, run):
            self.runs.append(
                Ran(self.clock.now(), version, run.tick, subject, run.period, self.occasions_of(run, version))
            )

        def cron(run: Run):
            note(None, run)

        def bill(subject: str, run: Run):
            note(subject, run)

        options = {"name": version.name, "catch_up": version.catch_up}
        if version.job:
            job = app.job(bill, name=version.job)
            app.fan_out(job, version.spec, period=version.span, **options)(lambda period: SUBJECTS)
        else:
            app.cron(version.spec, cron, **options)
        app.start()
        self.settle()

    def occasions_of(self, run, version):
        """What a run may have been for. A late one may be for the tick of a version that is gone."""
        if run.period:
            return {str(run.period)}
        return {version.occasion(run.tick)} if run.tick == self.clock.now() else self.occasions_at(run.tick)

    def occasions_at(self, tick):
        return {version.occasion(tick) for _, version in self.starts if version.has_tick(tick)}

    def stop(self, version):
        self.tell(f"stop {version.name} {version.spec} {version.zone}")
        self.apps.pop(version).stop()
        self.settle()

    def settle(self):
        for app in [*self.apps.values()] * len(self.apps):
            wait(app)
        self.records |= {job.key: job for job in self.operator.jobs.list(state="skipped")}

    def some_time_later(self, *versions):
        """Soon, or just before or after a tick, where the edges are, or a good while later."""
        chance, now = self.chance, self.clock.now()
        latest = now + min(LONGEST_STEP[version.span] for version in versions)
        tick = next(chance.choice(versions).ticks(now))
        near = tick + timedelta(minutes=chance.choice([-61, -2, 2, 61, 200]))
        choices = [now + timedelta(minutes=1), now + (latest - now) * chance.random(), near, near, latest]
        return max(now, min(chance.choice(choices), latest)).replace(second=7, microsecond=0) + timedelta(minutes=1)

    def go_to(self, end):
        now, versions = self.clock.now(), tuple(self.apps) or (self.version,)
        self.stretches.append(Stretch(now, end, versions, bool(self.apps) and not self.is_paused))
        ticks = {tick for version in self.apps for tick in version.ticks_between(now, end) if not self.is_paused}
        for instant in sorted({*ticks, end}):
            self.clock.set(instant)
            self.settle()

    def edited(self):
        old, chance = self.version, self.chance
        span = chance.choice([span for span in SPECS if span or not old.job])
        edits = [
            *[{"spec": chance.choice(SPECS[old.span])}] * 3,
            {"zone": chance.choice(ZONES)},
            {"zone": chance.choice(ZONES), "spec": chance.choice(SPECS[old.span])},
            {"span": span, "spec": chance.choice(SPECS[span])},
            {"name": chance.choice(["first", "second", "third"])},
            {"job": chance.choice(["bill", "charge", "collect"])} if old.job else {"name": "second"},
            {},
        ]
        new = replace(old, **chance.choice(edits), catch_up=chance.choice(self.catch_ups))
        return self.edited() if new == old else new

    # What can happen:

    def run(self):
        self.go_to(self.some_time_later(self.version))

    def deploy(self):
        """With the old code stopped first, for a moment or for days."""
        old, new = self.version, self.chance.choice([self.version, *(self.edited() for _ in range(4))])
        self.stop(old)
        if self.chance.random() < 0.7:
            self.go_to(self.some_time_later(old, new))
        self.version = new
        self.start(new)

    def roll(self):
        """With old and new code side by side. Now and then it is the new that goes again."""
        old, new = self.version, self.edited()
        self.start(new)
        self.go_to(self.some_time_later(old, new))
        self.version, gone = (new, old) if self.chance.random() < 0.75 else (old, new)
        self.stop(gone)

    def switch_pause(self):
        self.is_paused = not self.is_paused
        self.tell("pause" if self.is_paused else "resume")
        if self.is_paused:
            self.operator.pause(self.chance.choice([None, self.version.name, self.version.job]))
        for pause in () if self.is_paused else self.operator.status().pauses:
            self.operator.resume(pause.name)
        self.settle()

    def live(self, steps):
        for _ in range(steps):
            self.chance.choice(
                [self.run, self.run, self.deploy, self.deploy, self.roll, self.roll, self.switch_pause]
            )()
        if self.is_paused:
            self.switch_pause()
        # Whatever an edit has put off comes round within one more tick, and the tick after that is an ordinary one.
        ticks = self.version.ticks(self.clock.now())
        for _ in range(2):
            self.go_to(next(ticks) + timedelta(minutes=2))

    def close(self):
        for app in (*self.apps.values(), self.operator):
            app.stop(0)

    # What must hold:

    def check(self):
        self.nothing_runs_twice()
        self.what_was_owed_ran_or_has_a_record()
        self.no_span_falls_between_two_specs()
        self.no_record_is_an_excuse()
        self.a_cron_catches_up_in_order()
        self.a_new_kind_of_period_starts_with_a_whole_one()
        unexplained = [problem for problem in self.operator.status().problems if problem.kind != "missed_period"]
        assert not unexplained, f"no alarm is left: {unexplained}"

    def ran(self, version, tick):
        occasion = version.occasion(tick)
        subjects = {
            one.subject for one in self.runs if occasion in one.occasions or (one.tick == tick and not one.period)
        }
        return subjects == ({*SUBJECTS} if version.job else {None})

    def is_recorded(self, version, tick):
        occasion = version.occasion(tick)
        if version.job:
            return any(record.period == occasion for record in self.records.values())
        return any(one.tick == tick or occasion in self.occasions_at(one.tick) for one in self.records.values())

    def nothing_runs_twice(self):
        runs = Counter((one.subject, *one.occasions) for one in self.runs if len(one.occasions) == 1)
        runs.update(one.tick for one in self.runs if not one.period)
        assert max(runs.values(), default=0) <= 1, f"nothing runs twice: {runs.most_common(1)}"
        assert all(one.occasions for one in self.runs), "nothing runs without a tick"

    def owed(self):
        """Each tick of the code that started last, and those of older code that was there to run them."""
        for stretch in self.stretches:
            for version in stretch.versions if stretch.is_attended else stretch.versions[-1:]:
                for tick in version.ticks_between(stretch.start, stretch.end):
                    if not self.is_in_a_partial_period(version, tick):
                        yield stretch, version, tick

    def is_in_a_partial_period(self, version, tick):
        """A new kind of period starts with the next whole one."""
        if not version.job:
            return False
        start = Period.containing(tick, version.span, version.zone).start - timedelta(days=1)  # in any zone
        lately = [
            one
            for stretch in self.stretches
            if start <= stretch.end and stretch.start <= tick
            for one in stretch.versions
        ]
        lately += [one for at, one in self.starts if start <= at <= tick]
        return any(one.span != version.span for one in lately)

    def what_was_owed_ran_or_has_a_record(self):
        for _, version, tick in self.owed():
            is_settled = self.ran(version, tick) or self.is_recorded(version, tick)
            assert is_settled, f"what was owed is not lost: {tick} of {version}"

    def no_span_falls_between_two_specs(self):
        """For as long as the kind of span stays, each span between the first and the last has its run."""
        for span in {version.span for _, version in self.starts} - {None}:
            mine = [(version, tick) for _, version, tick in self.owed() if version.span == span]
            for (version, first), (_, second) in pairwise(sorted(mine, key=lambda owed: owed[1])):
                between = [one for one in self.stretches if one.end >= first and one.start <= second]
                if all(one.span == span for stretch in between for one in stretch.versions):
                    for tick in version.ticks_between(first, second):
                        is_settled = self.ran(version, tick) or self.is_recorded(version, tick)
                        assert is_settled, f"no span is dropped: {version.occasion(tick)}"

    def a_new_kind_of_period_starts_with_a_whole_one(self):
        since = {}
        for at, version in self.starts:
            since.setdefault(version.span, at)
        for period in (one.period for one in self.runs):
            if period and period.unit != self.starts[0][1].span:
                zones = {version.zone for _, version in self.starts}
                start = max(Period.parse(str(period), zone).start for zone in zones)
                assert start >= since[period.unit], f"a new kind of period starts with a whole one: {period}"

    def a_cron_catches_up_in_order(self):
        for first, second in pairwise(self.runs):
            together = not first.period and (first.at, first.by) == (second.at, second.by)
            if together and first.tick > second.tick:
                # An edit may move a span's tick into the past. That one takes its turn as of the edit.
                later = [version for at, version in self.starts if at > first.tick]
                is_moved = any(version.has_tick(second.tick) for version in later)
                assert is_moved, f"ticks run in order: {first.tick} came before {second.tick}"

    def no_record_is_an_excuse(self):
        records = self.records.values()
        for stretch, version, tick in self.owed():
            # A period that an earlier spec has missed stays so until it is replayed.
            is_closed = any(one.period == version.occasion(tick) and one.created_at < tick for one in records)
            if self.catch_ups == ["all"] or (stretch.is_attended and not is_closed):
                assert self.ran(version, tick), f"what could run has run: {tick} of {version}"
        ticks = Counter(record.tick for record in records)
        assert max(ticks.values(), default=0) <= 1, f"one record for each miss: {ticks.most_common(1)}"


@pytest.mark.parametrize("number", range(RUNS or 8))
@pytest.mark.parametrize("kind", ["cron", "fan-out"])
def test_what_was_owed_has_one_run_or_a_record_through_any_deploys(database, kind, number, caplog):
    caplog.set_level(logging.CRITICAL, "onceper")
    chance = random.Random(f"{SEED} {kind} {number} {database.startswith('postgresql:')}")
    history = History(database, chance, kind == "fan-out")
    try:
        history.live(steps=12)
        history.check()
    finally:
        history.close()
        print(*history.story, sep="\n")
        print("ran:", *(f"{one.tick:%m-%d %H:%M} {one.period or ''}" for one in history.runs if one.subject != "bob"))
        print("skipped:", *history.records)
