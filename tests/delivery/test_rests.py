"""Receivers that hang, fail or ask for a wait, beside others that are healthy."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise

import pytest

from onceper import Request
from onceper.testing import Receiver, Reply, run_until, wait
from tests.clients import refusing_port
from tests.support import until


class Hooks:
    """A delivery to each customer's address. It has subjects unless `subject=None`.

    A customer whose address is None has left, and is sent nothing.
    """

    def __init__(self, app, addresses, **options):
        self.app, self.built = app, Counter()

        def hook(event: tuple[str, int]):
            self.built[event] += 1
            return Request(addresses[event[0]], json=event) if addresses[event[0]] else None

        self.job = app.delivery(hook, **{"subject": lambda event: event[0], "allow_private": True} | options)

    def send(self, customer, count=1, first=0):
        self.job.enqueue_many([(customer, number) for number in range(first, first + count)])

    def live(self, **length):
        run_until(self.app, self.app.clock.now() + timedelta(**length))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(Receiver(*replies, **options))


class Switch:
    """A receiver's script whose answer the test changes."""

    def __init__(self, reply):
        self.reply = reply

    def __call__(self, request):
        return self.reply


def customers(receiver):
    return Counter(request.json[0] for request in receiver.requests)


@pytest.mark.parametrize("options", [{}, {"subject": None}], ids=["subjects", "no subjects"])
def test_origins_that_hang_get_few_requests_and_hold_no_slots(make_app, serve, options):
    release, healthy = threading.Event(), serve()
    hung = [serve(script=lambda request: Reply(hold=release)) for _ in range(10)]
    addresses = {f"hung{n}": one.url for n, one in enumerate(hung)} | {f"well{n}": healthy.url for n in range(100)}
    hooks = Hooks(app := make_app(clock=None), addresses, **options)
    for customer in addresses:
        hooks.send(customer, 30 if customer.startswith("hung") else 1)
    with app:
        healthy.wait_for(100)
        until(lambda: app.jobs.counts()["done"] == 100)
        assert all(1 <= len(one.requests) <= 5 for one in hung)
        assert {job.attempt for job in app.jobs.list(state="queued")} == {0}
        release.set()
        until(lambda: app.jobs.counts() == {"done": 400})
    assert all(set(one.effects.values()) == {1} for one in hung)


def test_an_origin_that_times_out_rests_with_few_jobs_in_doubt(make_app, serve):
    receiver = serve(script=lambda request: Reply(hold=threading.Event()))
    hooks = Hooks(app := make_app(), {str(n): receiver.url for n in range(60)}, timeout="0.6s")
    hooks.job.enqueue_many([(str(n), 0) for n in range(60)])
    hooks.live(seconds=20)
    assert app.jobs.counts()["unknown"] == len(receiver.requests) <= 10


def test_a_customer_who_hangs_does_not_fill_an_origin_that_others_share(make_app, serve):
    release = threading.Event()
    receiver = serve(script=lambda request: Reply(hold=release) if request.json[0] == "slow" else 200)
    hooks = Hooks(app := make_app(clock=None), {"slow": receiver.url, "ada": receiver.url})
    hooks.send("slow", 100)
    with app:
        receiver.wait_for(3)
        hooks.send("ada", 100)
        until(lambda: customers(receiver)["ada"] == 100)
        assert customers(receiver)["slow"] == 3
        release.set()
        until(lambda: app.jobs.counts() == {"done": 200})


@pytest.mark.parametrize("how", ["paused", "left"])
def test_backlogs_that_will_not_be_sent_take_no_room_at_a_busy_origin(make_app, serve, how):
    release, others = threading.Event(), [str(n) for n in range(20)]
    receiver = serve(script=lambda request: Reply(hold=release))
    addresses = dict.fromkeys([*others, "ada"], receiver.url)
    hooks = Hooks(app := make_app(clock=None, concurrency=5), addresses)
    for customer in addresses:
        hooks.send(customer, 20)
    with app:
        until(lambda: sum(job.set_aside == "busy" for job in app.jobs.list(limit=500)) == 415)
        for customer in others:
            if how == "paused":
                app.pause("hook", subject=customer)
            else:
                addresses[customer] = None
        release.set()
        until(lambda: customers(receiver)["ada"] == 20)
    assert len(receiver.requests) <= 25


@pytest.mark.parametrize("subjects", [1, 200])
def test_an_origin_that_answers_earns_the_workers_concurrency_and_no_more(make_app, serve, subjects):
    arrivals = []
    receiver = serve(script=lambda request: arrivals.append(time.monotonic()) or Reply(delay=0.1))
    hooks = Hooks(app := make_app(clock=None, concurrency=10), {str(n): receiver.url for n in range(subjects)})
    hooks.job.enqueue_many([(str(n % subjects), n) for n in range(200)])
    wait(app)
    # Requests that arrived less than the delay apart were in flight together.
    assert max(sum(at <= other < at + 0.1 for other in arrivals) for at in arrivals) == 10


def test_a_worker_has_at_most_ten_times_its_concurrency_in_flight(make_app, serve):
    release = threading.Event()
    receivers = [serve(script=lambda request: Reply(hold=release)) for _ in range(14)]
    hooks = Hooks(app := make_app(clock=None, concurrency=1), {str(n): one.url for n, one in enumerate(receivers)})
    plain = app.job(lambda payload: None, name="plain")
    hooks.job.enqueue_many([(str(n), 0) for n in range(14)])
    with app:
        until(lambda: sum(len(one.requests) for one in receivers) == 10)
        plain.enqueue(None)
        until(lambda: app.jobs.counts() == {"done": 1, "running": 10, "queued": 4})
        release.set()
        until(lambda: app.jobs.counts() == {"done": 15})


def test_a_provider_that_fails_for_an_hour_puts_few_of_a_fan_out_in_doubt(app, serve):
    receiver = serve(script=(switch := Switch(500)))
    digest = app.delivery(lambda customer: Request(receiver.url, json=[customer]), name="digest", allow_private=True)
    app.fan_out(digest, "0 13 * * *", period="day", name="readers")(lambda period: range(500))
    with app:
        run_until(app, "2026-10-18T14:00+02:00")
        [problem] = app.status().problems
        assert (problem.origin, problem.subject) == (receiver.url, None)
        assert "in doubt" in problem.message and "rested for" in problem.message
        in_doubt, switch.reply = app.jobs.counts("digest")["unknown"], 200
        run_until(app, "2026-10-18T14:10:01+02:00")
    assert in_doubt <= 25 and app.jobs.counts("digest") == {"unknown": in_doubt, "done": 500 - in_doubt}
    assert set(customers(receiver).values()) == {1}


def test_a_subject_rests_on_every_replica_and_probes_ever_more_rarely(make_app, virtual, serve):
    times = []
    receiver = serve(
        script=lambda request: (request.json[0] == "dead" and (times.append(virtual.time()) or 500)) or 200
    )
    first, second = (Hooks(make_app(), {"dead": receiver.url, "ada": receiver.url}) for _ in range(2))
    for number in range(5):
        (replica := (first, second)[number % 2]).send("dead", first=number)
        wait(replica.app)
    second.send("dead", 20, first=5)
    second.send("ada", 20)
    wait(second.app)
    assert customers(receiver) == {"dead": 5, "ada": 20}
    waiting = second.app.jobs.list(state="queued")
    assert {(job.attempt, job.in_doubt_since, job.set_aside) for job in waiting} == {(0, None, "resting")}

    first.live(minutes=31)
    waits = [round(after - before) for before, after in pairwise(times[4:])]
    assert waits == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    [problem] = first.app.status().problems
    assert (problem.subject, problem.command) == ("dead", "onceper resume hook --subject dead")


@pytest.mark.parametrize("ending", [200, 410, "resume hook", "resume subject", "resume"])
def test_any_other_reply_ends_a_rest_and_so_does_resume(app, serve, ending):
    receiver = serve(script=(switch := Switch(500)))
    hooks = Hooks(app, {"ada": receiver.url})
    hooks.send("ada", 30)
    wait(app)
    before = len(receiver.requests)
    switch.reply = ending if isinstance(ending, int) else 200
    if isinstance(ending, int):
        hooks.live(seconds=5)
    else:
        app.resume(None if ending == "resume" else "hook", subject="ada" if "subject" in ending else None)
        wait(app)
    assert 5 <= before <= 8 and len(receiver.requests) == 30 and not app.status().jobs["hook"].rests


def test_probes_of_an_origin_rotate_among_its_subjects(app, serve, virtual, monkeypatch):
    # Each look offers an open probe to the next subject, so a second look would have two of them race for it.
    monkeypatch.setattr("onceper.engine.worker.releaser.LOOK_SECONDS", 600)
    receiver = serve(script=lambda request: 500)
    hooks = Hooks(app, dict.fromkeys("abc", receiver.url), subject_concurrency=1)
    for customer in "abc":
        hooks.send(customer, 10)
    with app:
        wait(app)
        before = len(receiver.requests)
        for probes, interval in enumerate(["5s", "10s", "20s"], start=1):
            virtual.advance(interval)
            receiver.wait_for(before + probes)
            wait(app)
    assert sorted(request.json[0] for request in receiver.requests[before:]) == ["a", "b", "c"]


@pytest.mark.parametrize("how", ["paused", "left"])
def test_a_backlog_that_will_not_be_sent_does_not_hold_up_an_origins_probe(app, serve, how):
    receiver = serve(script=lambda request: 500)
    hooks = Hooks(app, addresses := dict.fromkeys(["a", "b", "c", "d", "e", "z"], receiver.url))
    for customer in "abcde":
        hooks.send(customer)
    wait(app)
    hooks.send("a", 30, first=1)
    hooks.send("z", 5)
    wait(app)
    if how == "paused":
        app.pause("hook", subject="a")
    else:
        addresses["a"] = None
    hooks.live(seconds=5)
    assert customers(receiver)["z"] == 1
    # Only one job a second is offered the probe, so each of these would have put it off by that long.
    assert sum(job.set_aside != "resting" for job in app.jobs.list(subject="a")) < 10


def test_the_time_between_two_rests_does_not_count_as_rest(app, serve):
    receiver = serve(script=(switch := Switch(500)))
    hooks = Hooks(app, {"ada": receiver.url}, if_unknown="retry")
    hooks.send("ada", 30)
    wait(app)
    app.pause("hook", subject="ada")
    hooks.live(days=2)
    app.resume("hook", subject="ada")
    hooks.live(minutes=1)
    switch.reply = 200
    hooks.live(minutes=30)
    assert app.jobs.counts() == {"done": 30}


def test_a_retry_after_rests_the_subject_for_that_long(app, serve):
    receiver = serve(Reply(429, headers={"Retry-After": 7200}))
    hooks = Hooks(app, {"ada": receiver.url, "bo": receiver.url})
    hooks.send("ada")
    wait(app)
    hooks.send("ada", 3, first=1)
    hooks.send("bo")
    hooks.live(minutes=119)
    assert customers(receiver) == {"ada": 1, "bo": 1}
    [reason] = set(app.ops.why_waiting(app.jobs.list()).values())
    assert reason == "its receiver asked for a wait until 2026-10-18T12:00:00Z"
    hooks.live(minutes=1)
    assert app.jobs.counts() == {"done": 5}


@pytest.mark.parametrize("options", [{}, {"subject": None}], ids=["subjects", "no subjects"])
def test_a_corrected_address_is_not_held_by_the_rest_of_the_old_one(app, serve, options):
    addresses = {"ada": serve(script=lambda request: 500).url}
    hooks = Hooks(app, addresses, **options)
    hooks.send("ada", 30)
    hooks.live(hours=1)
    waiting, addresses["ada"] = app.jobs.counts()["queued"], (new := serve()).url
    hooks.send("ada", first=30)
    wait(app)
    assert new.requests[0].json == ["ada", 30]
    hooks.live(minutes=10)
    assert len(new.requests) == waiting + 1 > 10


def test_a_corrected_path_on_the_same_host_is_not_held_either(app, serve):
    receiver = serve(script=lambda request: 500 if request.path == "/old" else 200)
    hooks = Hooks(app, addresses := {"ada": f"{receiver.url}/old"})
    hooks.send("ada", 20)
    wait(app)
    addresses["ada"] = f"{receiver.url}/new"
    hooks.send("ada", first=20)
    wait(app)
    assert not app.jobs.counts()["queued"]


def test_a_job_that_has_rested_for_a_day_ends_as_if_out_of_attempts_and_its_hook_is_told(app):
    told = []
    app.on_trouble(lambda record: told.append(record.key), name="tell")
    with refusing_port() as port:
        hooks = Hooks(app, {"ada": f"http://127.0.0.1:{port}"}, backoff="30d")
        hooks.send("ada", 170)
        hooks.live(hours=23, minutes=59)
        assert app.jobs.counts("hook") == {"queued": 170}
        hooks.live(minutes=2)
    failed = app.jobs.list(state="failed")
    assert {(job.attempt, job.error_class) for job in failed} == {(0, "connect")} and len(failed) > 10
    assert sorted(told) == sorted(job.key for job in failed)


def test_a_retry_goes_before_its_dedupe_window_closes_although_its_subject_rests(app, serve):
    receiver = serve(script=(switch := Switch(Reply(500, acts=True))), dedupes=True)
    hooks = Hooks(app, {"ada": receiver.url}, dedupes_for="20m", timeout="5s")
    hooks.send("ada", 8)
    hooks.live(minutes=11)
    switch.reply = 200
    hooks.live(minutes=30)
    assert app.jobs.counts() == {"done": 8} and set(receiver.effects.values()) == {1}


def test_an_ordered_subject_keeps_its_order_through_a_rest(app, serve):
    receiver = serve(script=(switch := Switch(500)))
    hooks = Hooks(app, {"ada": receiver.url}, ordered=True, if_unknown="retry", backoff="1s")
    hooks.send("ada", 20)
    with app:
        hooks.live(minutes=20)
        assert [problem.kind for problem in app.status().problems] == ["resting"]
        switch.reply = 200
        hooks.live(minutes=20)
    numbers = [request.json[1] for request in receiver.requests]
    assert numbers == sorted(numbers) and app.jobs.counts() == {"done": 20}


def test_two_dead_endpoints_are_two_lines_and_a_name_may_have_its_own_thresholds(app, serve):
    flaky = iter([502 if number % 40 == 7 else 200 for number in range(10_000)])
    healthy, broken, gone = (
        serve(script=lambda request: next(flaky)),
        serve(script=Switch(500)),
        serve(script=Switch(410)),
    )
    addresses = {str(n): healthy.url for n in range(10)} | {"broken": broken.url, "gone": gone.url}
    hooks = Hooks(app, addresses, if_unknown="retry", attempts=4)
    with app:
        for hour in range(8):
            hooks.job.enqueue_many([(customer, hour) for customer in addresses])
            hooks.live(hours=1)
        problems = app.status().problems
        assert sorted((one.kind, one.subject) for one in problems) == [("failed", "broken"), ("failed", "gone")]
        assert app.jobs.dismiss(origin=gone.url) == 8
        app.jobs.cancel(subject="broken")
        assert app.status().healthy
        hooks.send("gone", 3, first=8)
        wait(app)
        assert not app.status().healthy and app.status(names={"hook": {"failed": 3}}).healthy
