"""Random customers, edits, sign-ups, departures and downtime, judged by a calendar that shares no code with ours.

CONTRIBUTING.md says how to search for longer.
"""

import random
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from onceper import App, Run, Subject
from onceper.testing import Clock, run_until
from tests.simulation.searching import RUNS, SEED

pytestmark = pytest.mark.long

FAR_ZONES = ["Pacific/Pago_Pago", "Pacific/Kiritimati"]  # UTC-11 and UTC+14
ZONES = [
    *FAR_ZONES,
    *("America/St_Johns", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Adelaide", "Pacific/Chatham"),
    *("Australia/Lord_Howe", "America/Havana", "America/Los_Angeles", "America/New_York", "Europe/Paris", "UTC"),
]
# Europe's clocks change on the first two days, and the third begins a year, though not yet an ISO year.
SEASONS = {"spring": date(2027, 3, 28), "autumn": date(2026, 10, 25), "new year": date(2027, 1, 1)}
# The days to simulate on each side of the season's day, and `relist`.
UNITS = {"day": (2, timedelta(hours=7)), "week": (11, timedelta(hours=40)), "month": (36, timedelta(days=6))}


class Wish(NamedTuple):
    zone: str
    at: time
    day: int  # counted from the period's first

    def spec(self, unit):
        days = {"day": "* * *", "week": f"* * {(self.day + 1) % 7}", "month": f"{self.day + 1} * *"}
        return f"{self.at.minute} {self.at.hour} {days[unit]}"

    def is_met_by(self, start, first_day):
        """It is the first instant at which the subject's clock shows the wanted time, or has jumped over it."""
        wanted = datetime.combine(first_day + timedelta(self.day), self.at)
        before, then = (moment.astimezone(ZoneInfo(self.zone)) for moment in (start - timedelta(seconds=1), start))
        return before.replace(tzinfo=None) < wanted <= then.replace(tzinfo=None) and not (before.fold and then.fold)


def periods(unit, start, end):
    """The label, first day, start anywhere and end everywhere of each period that lies between two instants."""
    days = defaultdict(list)
    for day in (start.date() + timedelta(count) for count in range(-40, (end - start).days + 40)):
        days[day.strftime({"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[unit])].append(day)
    for label, (first, *_) in days.items():
        midnight = datetime.combine(first, time(), UTC)
        opens, closes = midnight - timedelta(hours=14), midnight + timedelta(len(days[label]), hours=12)
        if start < opens and closes < end:
            yield label, first, opens, closes


class History:
    def __init__(self, database, unit, season, seed):
        self.random = random.Random(f"{unit} {season} {seed}")
        self.database, self.unit = database, unit
        days, self.relist = UNITS[unit]
        middle = datetime.combine(SEASONS[season], time(), UTC)
        self.start, self.end = middle - timedelta(days), middle + timedelta(days + 1)
        self.clock = Clock(self.start)
        self.wishes = {}  # of those who are listed now
        self.changes = defaultdict(list)  # for each subject: when, and the wish from then on or None
        self.outages = []  # from when until when no listing could succeed
        self.starts = []  # the subject, the period and the instant
        self.reports = Counter()
        self.listing_raises = False

    def new_app(self):
        app = App(self.database, zone="Europe/Paris", clock=self.clock)

        @app.job
        def digest(customer: str, run: Run):
            self.starts.append((customer, str(run.period), self.clock.now()))

        @app.fan_out(digest, "@daily" if self.unit == "day" else f"@{self.unit}ly", **self.options)
        def customers(period):
            for index, (name, wish) in enumerate(list(self.wishes.items())):
                if self.listing_raises and index == 2:
                    raise OSError("the list of customers broke off")
                yield Subject(name, wish.zone, wish.spec(self.unit))

        digest.after_period(lambda period: self.reports.update([str(period)]), name="report")
        return app

    @property
    def options(self):
        return {"period": self.unit, "local": True, "relist": self.relist, "catch_up": "all"}

    def wish(self, zone=None):
        choose, last = self.random.choice, {"day": 0, "week": 6, "month": 27}[self.unit]
        at = choose([time(0), time(2, 30), time(8), time(23, 59)])
        return Wish(zone or choose(ZONES), at, choose([0, last, self.random.randint(0, last)]))

    def change(self, name, wish):
        self.changes[name].append((self.clock.now(), wish))
        self.wishes = {name: wish for name, wish in (self.wishes | {name: wish}).items() if wish}

    def play(self):
        for zone in [*FAR_ZONES, "Europe/Paris", *self.random.sample(ZONES[2:-2], 3)]:
            self.change(f"steady in {zone}", self.wish(zone))
        for number in range(4):
            self.change(f"fickle {number}", self.wish())
        span = self.end - self.start
        app = self.new_app()
        app.start()
        try:
            for share in sorted(self.random.random() for _ in range(14)):
                run_until(app, max(self.clock.now(), self.start + timedelta(seconds=int(span.total_seconds() * share))))
                app = self.something_happens(app, self.random.random())
            run_until(app, max(self.clock.now(), self.end))
            assert app.status().healthy
        finally:
            app.stop(0)

    def something_happens(self, app, chance):
        name, began = f"fickle {self.random.randrange(6)}", self.clock.now()
        if chance < 0.65:
            self.change(name, self.wish())
        elif chance < 0.87:
            self.change(name, None)
        elif chance < 0.93:
            self.listing_raises = True
            self.clock.advance(self.relist)
            run_until(app, self.clock.now() + timedelta(minutes=1))
            self.listing_raises = False
            run_until(app, self.clock.now() + timedelta(minutes=2))
        else:
            app.stop(0)
            self.clock.advance(min(self.relist * self.random.choice([0.2, 2, 9]), timedelta(days=16)))
            app = self.new_app()
            app.start()
        if self.clock.now() > began:
            self.outages.append((began, self.clock.now()))
        return app

    def wishes_during(self, name, start, end):
        changes = [(datetime.min.replace(tzinfo=UTC), None), *self.changes[name]]
        return [[wish for at, wish in changes if at < start][-1], *(wish for at, wish in changes if start <= at <= end)]

    def was_down(self, start, end):
        return any(since <= end and start <= until for since, until in self.outages)

    def judge(self):
        """Returns how many jobs were held to their local time."""
        started = {(name, period): at for name, period, at in self.starts}
        assert len(started) == len(self.starts)
        assert set(self.reports.values()) == {1}
        on_time = 0
        for label, first_day, opens, closes in periods(self.unit, self.start, self.end):
            assert label in self.reports
            for since, until in self.outages:  # one who leaves before the workers are back may be owed nothing
                closes = until if since <= closes <= until else closes
            for name in list(self.changes):
                if all(self.wishes_during(name, opens, closes)):
                    start = started[name, label]
                    [wish, *edits] = self.wishes_during(name, opens, start)
                    if not edits and not self.was_down(start, start):
                        assert wish.is_met_by(start, first_day), (name, label, wish, start)
                        on_time += 1
        for name, period, start in self.starts:
            if not self.was_down(start - self.relist, start):
                assert any(self.wishes_during(name, start - self.relist, start)), (name, period, start)
        return on_time


def search(database_of, unit, season):
    on_time = 0
    for seed in range(SEED, SEED + (RUNS or 1)):
        print("seed", seed)
        history = History(database_of(seed), unit, season, seed)
        history.play()
        on_time += history.judge()
    assert on_time


@pytest.mark.parametrize("season", SEASONS)
@pytest.mark.parametrize("unit", UNITS)
def test_each_subject_gets_one_job_a_period_at_its_own_time_in_any_history(tmp_path, unit, season):
    search(lambda seed: str(tmp_path / f"{seed}.db"), unit, season)


def test_the_same_holds_on_postgres_in_any_history(postgres):
    search(lambda seed: postgres.new_database(), "week", "autumn")
