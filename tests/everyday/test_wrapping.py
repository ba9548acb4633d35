"""`@app.around` and `App(carry=)`."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context, ContextVar

import pytest

from onceper import App, BuildError, Call, InvalidInput, Permanent, Request, Run, Snooze
from onceper.testing import Receiver, wait

request_id = ContextVar("request_id", default="none")
user = ContextVar("user", default=None)


class Outer:
    pass


class Inner:
    pass


@pytest.mark.parametrize("is_async", [False, True])
def test_they_nest_around_the_handler_and_its_services_where_it_runs(app, is_async):
    steps = []

    def provider(kind):
        def provide() -> Iterator[kind]:
            steps.append(f"open {kind.__name__}")
            yield kind()
            steps.append(f"close {kind.__name__}")

        app.service(provide, scope="run")

    provider(Outer)
    provider(Inner)

    @app.around
    def first(run: Run, outer: Outer):
        token = user.set(f"{run.name} {run.attempt}")
        yield
        user.reset(token)  # This raises in any other context.
        steps.append("leave first")

    @app.around
    async def second():
        await asyncio.sleep(0)
        steps.append("enter second")
        yield
        steps.append("leave second")

    def plain(n: int, inner: Inner, outer: Outer) -> None:
        steps.append(user.get())

    async def looped(n: int, inner: Inner, outer: Outer) -> None:
        plain(n, inner, outer)

    app.job(looped if is_async else plain, name="work").enqueue(1)
    wait(app, raise_errors=True)
    assert steps == [
        *("open Outer", "enter second", "open Inner", "work 1"),
        *("close Inner", "leave second", "leave first", "close Outer"),
    ]


def test_each_sees_the_error_and_none_can_swallow_or_change_it(app):
    seen, error = [], Permanent("no such order")

    @app.around
    def watching():
        try:
            yield
        except Exception as caught:
            seen.append(caught)
            raise

    @app.around
    def swallowing():
        with suppress(Exception):
            yield

    @app.around
    def replacing():
        try:
            yield
        finally:
            raise Snooze("1h")

    @app.job
    def work() -> None:
        raise error

    key = work.enqueue(None).key
    wait(app)
    assert (seen, app.jobs.get(key).state, app.jobs.get(key).error) == ([error], "failed", "Permanent: no such order")


def test_its_own_error_after_a_success_is_only_logged(app, caplog):
    commits = []

    @app.service(scope="run")
    def session() -> Iterator[Outer]:
        yield Outer()
        commits.append(1)

    @app.around
    def broken(session: Outer):
        yield
        raise ValueError("no metrics today")

    key = app.job(lambda n: None, name="work").enqueue(1).key
    wait(app)
    assert (app.jobs.get(key).state, app.jobs.get(key).attempt, commits) == ("done", 1, [1])
    assert "no metrics today" in caplog.text


def test_before_its_yield_it_can_keep_the_handler_from_running(app):
    errors, runs = {"work:error": ValueError(), "work:snooze": Snooze("1h")}, []

    @app.around
    def gate(run: Run):
        if run.key in errors:
            raise errors[run.key]
        if run.key != "work:no yield":
            yield

    work = app.job(lambda n: runs.append(n), name="work")
    work.enqueue_many(["error", "snooze", "no yield", "fine"], key=str)
    wait(app)
    assert runs == ["fine"]
    waiting = {job.payload: job.error_class for job in app.jobs.list(state="queued")}
    assert waiting == {"error": "error", "snooze": None, "no yield": "error"}


def test_it_wraps_crons_and_whole_deliveries_and_hears_of_a_timeout(app, virtual):
    endings = {}

    @app.around
    def watch(run: Run):
        try:
            yield
            endings[run.name] = len(receiver.requests)
        except Exception as error:
            endings[run.name] = str(error)

    @app.job(timeout="1m")
    async def slow() -> None:
        await asyncio.to_thread(virtual.advance, "1m")
        await asyncio.Event().wait()

    app.cron("@yearly", lambda: None, name="tick")
    with Receiver(404) as receiver:
        app.run_cron("tick")
        app.delivery(lambda n: Request(receiver.url), name="hook", allow_private=True).enqueue(1)
        wait(app)
        slow.enqueue(None)
        wait(app)
    assert endings == {"tick": 0, "hook": 1, "slow": "the run was still going at its timeout"}


def test_mistakes_are_found_by_the_build():
    app = App()
    app.around(lambda: None)

    @app.around
    def needy(outer: Outer):
        yield

    with pytest.raises(BuildError, match=r"must be a generator.*\n.*nothing provides Outer"):
        app.build()


def test_carried_values_reach_each_kind_of_run_and_no_other(make_app):
    app, seen = make_app(carry=[request_id, user]), {}
    someone = {"id": 7, "roles": ["admin"]}

    def note(name):
        seen[name] = request_id.get(), user.get()

    @app.job(backoff=0)
    def plain(name: str, run: Run) -> None:
        if run.attempt == 1:
            raise ValueError
        note(name)
        if name == "parent":
            looped.enqueue("child")

    @app.job
    async def looped(name: str) -> None:
        note(name)

    call = app.delivery(lambda name: Call(note, name), name="call")

    def request(id):
        request_id.set(id)
        user.set(someone)
        plain.enqueue("parent")
        plain.enqueue_many(["many"])
        asyncio.run(call.aenqueue("call"))
        plain.enqueue("debounced", debounce="label")

    plain.enqueue("nothing set")
    plain.enqueue("replaced", debounce="label")
    Context().run(request, id := uuid.uuid4())
    wait(app)
    assert seen.pop("nothing set") == ("none", None)
    assert seen == dict.fromkeys(["parent", "child", "many", "call", "debounced"], (id, someone))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "user holds a"),
        ((1, 2), "user holds a tuple"),
        (b"\xff", "user holds a bytes"),
        ("x" * 9000, "limit is 8,192"),
    ],
    ids=["object", "tuple", "bytes", "large"],
)
def test_a_value_that_cannot_be_carried_is_refused(value, words):
    app = App(":memory:", carry=[user])
    context = Context()
    context.run(user.set, value)
    with pytest.raises(InvalidInput, match=words):
        context.run(app.job(lambda n: None, name="work").enqueue, 1)
    assert not app.jobs.counts()


@pytest.mark.parametrize("carry", [user, ["user"], [user, ContextVar("user")]], ids=["alone", "text", "twice"])
def test_carry_takes_variables_with_names_of_their_own(carry):
    with pytest.raises(InvalidInput, match="carry"):
        App(carry=carry)
