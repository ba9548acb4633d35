"""A digest whose customers, zones and schedules a test can change."""

from collections import Counter

import pytest

from onceper import Period, Run, Subject

PARIS, TOKYO, NEW_YORK = "Europe/Paris", "Asia/Tokyo", "America/New_York"

# For the tests whose SQL others run on both databases.
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


class World:
    """What outlasts a deploy: the customers, and what they got."""

    def __init__(self, **customers):
        self.customers = customers  # each one's zone, or its zone and schedule
        self.sent = []  # the customer, the period, and the time on the customer's clock
        self.reports = []
        self.troubles = []
        self.listings = Counter()
        self.while_listing = lambda period: None  # it is called after the last subject

    def subjects(self):
        return [Subject(name, *(wish if isinstance(wish, tuple) else [wish])) for name, wish in self.customers.items()]

    def got(self, customer):
        return [(period, time) for name, period, time in self.sent if name == customer]

    def deploy(self, app, spec="0 8 * * MON", job="digest", **options):
        options = {"period": "week", "local": True, "relist": "12h", "name": "customers"} | options
        if not options["local"]:
            del options["relist"]

        @app.job(name=job)
        def digest(customer: str, run: Run):
            self.sent.append((customer, str(run.period), f"{app.clock.now().astimezone(run.period.zone):%a %H:%M}"))

        @app.fan_out(digest, spec, **options)
        def customers(period: Period):
            self.listings[str(period)] += 1
            yield from self.subjects() if options["local"] else list(self.customers)
            self.while_listing(period)

        @digest.after_period
        def report(period: Period, counts):
            self.reports.append((str(period), {state: count for state, count in counts.items() if count}))

        @app.on_trouble
        def tell(job):
            self.troubles.append((job.key, job.error_class))

        return app
