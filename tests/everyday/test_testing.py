"""A handler's error reaches the test."""

import asyncio
import gc
import logging
import weakref

import pytest

from onceper import App, InvalidInput, JobFailed, OnceperError, Request, Retry, Run, Snooze, testing
from onceper.engine.worker import first_error
from tests.support import until


class Prices:
    def of(self, item):
        return {"tea": 3}[item]


def test_one_job_runs_with_its_services_and_needs_no_database(monkeypatch):
    monkeypatch.delenv("ONCEPER_DATABASE_URL", raising=False)
    app = App()
    app.service(Prices)

    @app.job
    def price(item: str, prices: Prices, run: Run) -> tuple:
        return prices.of(item), run.attempt

    @app.job
    async def later() -> None:
        raise Snooze("1h")

    assert testing.run(app, price, "tea") == asyncio.run(testing.arun(app, "price", "tea")) == (3, 1)
    with pytest.raises(KeyError, match="coffee"):
        testing.run(app, price, "coffee")
    with pytest.raises(InvalidInput):
        testing.run(app, price, 7)
    with pytest.raises(Snooze):
        testing.run(app, later)


def test_it_runs_no_other_job_and_leaves_no_retry(app):
    work = app.job(lambda n: 1 / n, name="work", subject=lambda n: "ann")
    work.enqueue(1)
    with pytest.raises(ZeroDivisionError):
        testing.run(app, work, 0)
    assert app.jobs.counts() == {"queued": 1, "failed": 1}


def test_a_delivery_is_sent_in_a_sandbox():
    app = App()
    with testing.Receiver() as good, testing.Receiver(404) as bad, testing.sandbox(app):
        hook = app.delivery(lambda url: Request(url), name="hook")
        assert testing.run(app, hook, good.url).url == good.url
        with pytest.raises(JobFailed, match="ended failed"):
            testing.run(app, hook, bad.url)
        assert len(good.requests) == len(bad.requests) == 1


def test_a_wait_raises_the_first_error_since_the_last_wait(app):
    errors = {"first": ValueError(), "second": KeyError(), "retry": Retry(), "snooze": Snooze("1h")}

    @app.job(concurrency=1)
    def work(name: str) -> None:
        raise errors[name]

    with app:
        key = work.enqueue("first").key
        until(lambda: app.jobs.get(key).error)
        work.enqueue("second")
        with pytest.raises(ValueError) as raised:
            testing.wait(app, raise_errors=True)
        assert raised.value is errors["first"]
        work.enqueue("first")
        testing.wait(app)
        work.enqueue_many(["retry", "snooze"])
        testing.wait(app, raise_errors=True)
        with pytest.raises((ValueError, KeyError)):
            testing.run_until(app, "2026-10-19T00:00Z", raise_errors=True)


def test_a_job_that_fails_without_an_error_raises_too(app):
    app.job(lambda n: Request("https://example.com"), name="work").enqueue(1)
    with pytest.raises(JobFailed, match="it returned a Request"):
        testing.wait(app, raise_errors=True)


def test_an_error_that_nobody_asks_for_lets_go_of_the_handlers_locals(app, monkeypatch):
    monkeypatch.setattr(first_error, "KEPT_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("onceper"), "disabled", True)  # pytest keeps the records
    made = []

    @app.job
    def work() -> None:
        prices = Prices()
        made.append(weakref.ref(prices))
        raise ValueError

    work.enqueue(None)
    with app:
        until(lambda: gc.collect() is not None and made and made[0]() is None)
        with pytest.raises(OnceperError, match="raised ValueError"):
            testing.wait(app, raise_errors=True)
