from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import NewType, Protocol

import pytest

from onceper import App, BuildError, NotFound, Refused, Run, testing

Region = NewType("Region", str)


class Outbox(Protocol):
    def append(self, item: str) -> None: ...


class Reports:
    def __init__(self, outbox: Outbox, region: Region, retries: int = 3) -> None:
        self.outbox, self.region = outbox, region

    def morning(self, run: Run) -> None:
        self.outbox.append(f"{self.region} {run.tick:%H:%M}")

    async def evening(self) -> None:
        self.outbox.append("evening")


@pytest.fixture
def app(virtual):
    app = App(":memory:", zone="UTC", clock=virtual)
    yield app
    app.stop(0)


def test_every_kind_of_callable_can_be_a_cron(app):
    sent = []

    class Local:
        pass

    def outbox() -> Outbox:
        return sent

    async def region() -> Region:
        return Region("east")

    for factory in (outbox, region, Reports, Local):
        app.service(factory)

    @app.cron("1 11 * * *")
    def plain(outbox: Outbox, /, local: Local | None = None, *, app: App):
        outbox.append(type(local).__name__)

    async def labelled(label: str, outbox: Outbox):
        outbox.append(label)

    app.cron("CRON_TZ=Africa/Dar_es_Salaam 2 14 * * *", Reports.morning)
    app.cron("3 11 * * *", Reports.evening)
    app.cron("4 11 * * *", Reports(sent, Region("bound")).morning, name="bound")
    app.cron("5 11 * * *", functools.partial(labelled, "partial"), name="partial")
    app.cron("6 11 * * *", lambda: labelled("lambda", sent), name="lambda")
    testing.run_until(app, "2026-10-18T12:00Z")
    assert sent == ["Local", "east 11:02", "evening", "bound 11:04", "partial", "lambda"]
    assert app.jobs.get("Reports.morning:2026-10-18T11:02:00Z").state == "done"


def test_start_makes_what_the_crons_need_once_and_stop_closes_it_in_reverse(app):
    events = []

    @app.service
    def region() -> Iterator[Region]:
        events.append("open region")
        yield Region("east")
        events.append("close region")

    @app.service
    async def outbox(region: Region) -> AsyncIterator[Outbox]:
        events.append("open outbox")
        task = asyncio.current_task()
        yield []
        events.append(f"close outbox in its own task: {task is asyncio.current_task()}")
        raise OSError("this must not keep the region open")

    app.service(Reports)
    app.cron("@daily", Reports.morning)
    with app:
        assert events == ["open region", "open outbox"]
        assert app.resolve(Reports) is app.resolve(Reports)
    assert events[2:] == ["close outbox in its own task: True", "close region"]


def test_a_service_that_cannot_be_made_fails_the_start_and_closes_the_rest(app):
    closed = []

    @app.service
    def region() -> Iterator[Region]:
        yield Region("east")
        closed.append("region")

    @app.service
    def outbox(region: Region) -> Outbox:
        raise ConnectionError("no mail server")

    app.service(Reports)
    app.cron("@daily", Reports.morning)
    with pytest.raises(ConnectionError):
        app.start()
    assert closed == ["region"]


class Hen:
    def __init__(self, egg: Egg) -> None: ...


class Egg:
    def __init__(self, hen: Hen) -> None: ...


def test_all_mistakes_are_reported_together_each_with_its_place(tmp_path):
    app = App(tmp_path / "jobs.db", zone="Europe/Pariss")
    line = inspect.currentframe().f_lineno

    @app.cron("61 * * * *")
    def clean_up(outbox: Outbox, unannotated, missing: Missing): ...  # noqa: F821

    def one() -> Region: ...
    def two() -> Region: ...
    def three(): ...

    for factory in (Hen, Egg, one, two, three):
        app.service(factory)
    app.cron("CRON_TZ=Mars/Olympus @daily", lambda: None)
    app.cron("@daily", Reports.evening, name="clean_up", catch_up="some", timeout="soon", jiter=1)
    app.job(lambda payload: None, name="a:b", attempts=0, rate="fast", version=3, upgrade={1: str})
    with pytest.raises(BuildError) as raised:
        app.start()
    mistakes = raised.value.mistakes
    place = f"{__name__}.clean_up at tests/crons/test_registering.py:{line + 2}"
    assert f'cron "61 * * * *" on {place}: minute: 61 is out of range 0-59' in mistakes
    for cause in [
        "Europe/Paris",
        "nothing provides Outbox for parameter 'outbox'",
        "parameter 'unannotated' has no annotation",
        "cannot read the annotation 'Missing'",
        "cycle: Hen -> Egg -> Hen",
        "Region is already provided by",
        "no return annotation",
        "pass name=",
        "Mars/Olympus",
        "the name 'clean_up' is taken",
        "register its class",
        "catch_up must be one of",
        "timeout",
        "no option 'jiter'",
        "colon",
        "attempts must be",
        "rate must be",
        "upgrade must map",
    ]:
        assert any(cause in mistake and "test_registering.py:" in mistake for mistake in mistakes), cause
    assert not list(tmp_path.iterdir())


def test_registering_on_a_started_app_is_refused(app):
    with app, pytest.raises(Refused, match="before start"):
        app.cron("@daily", lambda: None, name="late")


def test_one_cron_runs_in_a_test_with_no_database_and_raises_its_own_error(monkeypatch):
    monkeypatch.delenv("ONCEPER_DATABASE_URL", raising=False)
    app = App()

    @app.service
    def region() -> Region:
        return Region("east")

    @app.cron("@daily")
    async def purge(region: Region):
        raise KeyError(region)

    with pytest.raises(KeyError, match="east"):
        testing.run(app, "purge")
    with pytest.raises(NotFound, match="did you mean 'purge'"):
        testing.run(app, "pruge")


def test_a_sandbox_swaps_the_database_the_clock_and_services_and_puts_them_back(tmp_path):
    app, real, fake = App(tmp_path / "real.db", zone="UTC"), [], []

    def outbox() -> Outbox:
        return real

    def region() -> Region:
        return Region("east")

    for factory in (outbox, region, Reports):
        app.service(factory)
    app.cron("0 7 * * *", Reports.morning)
    for _ in range(2):
        with testing.sandbox(app, at="2030-01-01T00:00Z", services={Outbox: fake}) as clock:
            clock.wait_timers(1)
            clock.set(clock.next())
            testing.wait(app)
    assert (fake, real, list(tmp_path.iterdir())) == (["east 07:00"] * 2, [], [])
    assert app.resolve(Outbox) is real
    assert not app.clock.virtual
