"""A plain job whose own client cannot tell what happened, and what operators may do with a job in doubt."""

import threading
from datetime import timedelta

import pytest

from onceper import App, BuildError, Call, InvalidInput, Refused, Request, Retry, Run, Unknown
from onceper.model.policy import Policy
from onceper.testing import Receiver, Reply, run_until, wait
from tests.clients import ASYNC_CLIENTS, CLIENTS, MAILERS, MailServer, refusing_port
from tests.support import do_chores, until

TOMORROW = "2026-10-19T12:00Z"
NEXT_WEEK = "2026-10-25T12:00Z"
SHORT = 0.3


def calling(app, client, method, url, **options):
    """A job, async if the client is, that makes one request."""

    def plain(_: int):
        CLIENTS[client](method, url, SHORT)

    async def on_loop(_: int):
        await ASYNC_CLIENTS[client](method, url, SHORT)

    job = app.job(on_loop if client in ASYNC_CLIENTS else plain, name="call", **options)
    job.enqueue(1, key="1")
    return job


def ending(app, key="call:1"):
    run_until(app, NEXT_WEEK)
    record = app.jobs.get(key)
    return record.state, [attempt.outcome for attempt in record.attempts]


def late():
    return Reply(hold=threading.Event())


@pytest.mark.parametrize("client", CLIENTS)
class TestEachClient:
    def test_a_post_that_is_answered_late_is_made_once(self, app, client):
        with Receiver(late()) as receiver:
            calling(app, client, "POST", receiver.url)
            assert ending(app) == ("unknown", ["timeout"])
            assert len(receiver.requests) == 1

    def test_a_lookup_settles_it(self, app, client):
        with Receiver(late()) as receiver:
            calling(app, client, "POST", receiver.url).lookup(lambda: bool(receiver.requests))
            assert ending(app) == ("done", ["timeout"])
            assert len(receiver.requests) == 1

    def test_a_get_that_is_answered_late_is_made_again(self, app, client):
        with Receiver(late()) as receiver:
            calling(app, client, "GET", receiver.url)
            assert ending(app)[0] == "done"
            assert len(receiver.requests) > 1

    def test_a_refused_connection_is_tried_again(self, app, client):
        with refusing_port() as port:
            calling(app, client, "POST", f"http://127.0.0.1:{port}", attempts=3)
            assert ending(app) == ("failed", ["connect"] * 3)


@pytest.mark.parametrize("mailer", MAILERS.values(), ids=MAILERS)
def test_a_mail_that_is_accepted_and_answered_late_is_sent_once(app, mailer):
    with MailServer(dot=threading.Event()) as server:
        app.job(lambda _: mailer(server.port, SHORT), name="call").enqueue(1, key="1")
        assert ending(app)[0] == "unknown"
        assert len(server.mails) == 1


@pytest.mark.parametrize("mailer", MAILERS.values(), ids=MAILERS)
def test_a_mail_server_that_refuses_the_connection_is_tried_again(app, mailer):
    with refusing_port() as port:
        app.job(lambda _: mailer(port, SHORT), name="call", attempts=2).enqueue(1, key="1")
        assert ending(app) == ("failed", ["connect"] * 2)


@pytest.mark.parametrize(("status", "state", "requests"), [(500, "unknown", 1), (429, "done", 2), (400, "done", 2)])
def test_a_status_is_judged_as_a_deliverys_is_but_never_fails_the_job_at_once(app, status, state, requests):
    with Receiver(status) as receiver:
        calling(app, "requests", "POST", receiver.url)
        assert (ending(app)[0], len(receiver.requests)) == (state, requests)


def test_a_raised_retry_decides_whatever_it_was_raised_from(app):
    runs = []

    @app.job(name="call")
    def call(_: int):
        runs.append(1)
        if len(runs) == 1:
            raise Retry from TimeoutError()

    call.lookup(lambda: pytest.fail("there was nothing to ask"))
    call.enqueue(1, key="1")
    assert ending(app) == ("done", ["retry", "ok"])


@pytest.mark.parametrize("had_its_effect", [True, False])
def test_a_lookup_is_asked_before_the_repeat_of_any_error(app, had_its_effect):
    effects = []

    @app.job(name="call")
    def call(_: int, run: Run):
        if had_its_effect or run.attempt > 1:
            effects.append(1)
        if run.attempt == 1:
            raise KeyError("afterwards")

    call.lookup(lambda: bool(effects))
    call.enqueue(1, key="1")
    assert (ending(app)[0], effects) == ("done", [1])


@pytest.mark.parametrize("seconds_to_show", [0, 5])  # The default settle is 5 s.
def test_a_lookup_is_asked_before_the_retry_of_a_run_that_was_cancelled(app, virtual, seconds_to_show):
    effects = []

    @app.job(name="call")
    def call(_: int, run: Run):
        effects.append(1)
        if run.attempt == 1:
            run.cancelled.wait()

    call.lookup(sees_effects_after(seconds_to_show, virtual))
    call.enqueue(1, key="1")
    app.start()
    until(lambda: effects)
    app.jobs.cancel("call:1")
    until(lambda: app.jobs.get("call:1").state == "cancelled")
    app.jobs.retry("call:1")
    assert (ending(app)[0], effects) == ("done", [1])


def test_a_crons_timeout_is_a_failure_like_any_other(app):
    def purge():
        raise TimeoutError

    app.cron("0 13 * * *", purge)
    run_until(app, "2026-10-18T12:00Z")
    assert app.jobs.counts() == {"failed": 1}


class Provider:
    """Drops repeats of a key for 24 hours, and never answers in time."""

    def __init__(self, app, **options):
        self.charges, self.calls = [], 0

        @app.job(name="call", **options)
        def call(_: int):
            self.calls += 1
            if not self.charges or app.clock.time() > self.charges[-1] + 86400:
                self.charges.append(app.clock.time())
            raise TimeoutError

        call.enqueue(1, key="1")


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"if_unknown": "retry"}, "failed"),
        ({"dedupes_for": "24h"}, "unknown"),
        ({"dedupes_for": "24h", "attempts": 100}, "unknown"),
        ({"dedupes_for": "24h", "attempts": 100, "if_unknown": "retry"}, "unknown"),
    ],
)
def test_a_provider_that_keeps_keys_for_a_day_charges_once(app, options, state):
    provider = Provider(app, **options)
    assert (ending(app)[0], len(provider.charges)) == (state, 1)
    assert provider.calls >= 15


def test_the_default_attempts_end_within_23_hours_whatever_the_jitter():
    policy = Policy()
    longest = [max(policy.delay(str(key), failures) for key in range(2000)) for failures in range(1, policy.attempts)]
    assert sum(longest) + policy.attempts * 30 < 23 * 3600


def in_doubt(app, receiver, count=1, **options):
    hook = app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True, **options)
    hook.enqueue_many(range(count), key=str)
    return hook


def test_a_lookup_that_is_added_later_sends_nothing_until_an_operator_asks(make_app, virtual):
    old, new, told = make_app(), make_app(), []
    with Receiver(*[Reply(500, acts=True)] * 3) as receiver:
        in_doubt(old, receiver, 3)
        wait(old)
        virtual.advance("60d")

        @in_doubt(new, receiver, 3).lookup
        def remembers(run: Run):
            return run.key == "hook:0"

        new.on_trouble(lambda record: told.append(record.key), name="page")
        run_until(new, "2027-01-01T00:00Z")
        assert (new.jobs.counts(), len(receiver.requests), told) == ({"done": 1, "unknown": 2}, 3, [])

        assert new.jobs.ask("hook:1") == 1
        run_until(new, "2027-01-02T00:00Z")
        assert receiver.effects == {"hook:0": 1, "hook:1": 2, "hook:2": 1}


def test_a_dismissed_job_that_was_in_doubt_is_sent_only_once_someone_resolves_it(app):
    with Receiver(500, 400) as receiver:
        in_doubt(app, receiver, 2, concurrency=1)
        wait(app)
        doubtful, refused = (app.jobs.list(state=state)[0].key for state in ("unknown", "failed"))
        assert [app.jobs.dismiss(name="hook") for _ in range(2)] == [2, 0]
        assert app.status().healthy and app.jobs.counts() == {"cancelled": 2}
        assert [entry.outcome for entry in app.jobs.get(doubtful).attempts] == ["http_500"]

        with pytest.raises(Refused, match="dismissed while in doubt"):
            app.jobs.retry(doubtful)
        assert app.jobs.retry(state="cancelled") == 1
        wait(app)
        assert receiver.effects == {refused: 1}
        app.jobs.resolve(doubtful, happened=False)
        wait(app)
        assert receiver.effects == {refused: 1, doubtful: 1}


def test_a_decision_applies_only_to_the_attempt_that_was_seen(app):
    with Receiver(500, 500) as receiver:
        in_doubt(app, receiver)
        wait(app)
        seen = app.jobs.get("hook:0").seen
        app.jobs.resolve("hook:0", happened=False, seen=seen)
        wait(app)
        with pytest.raises(Refused, match="changed meanwhile"):
            app.jobs.resolve("hook:0", happened=False, seen=seen)
        with pytest.raises(InvalidInput, match="seen must be"):
            app.jobs.resolve("hook:0", happened=False, seen=seen[:-3])
        wait(app)
        assert len(receiver.requests) == 2


def test_a_job_that_has_no_lookup_cannot_be_asked_about(app):
    @app.job
    def charge(order: int):
        raise Unknown

    key = charge.enqueue(1).key
    wait(app)
    with pytest.raises(Refused, match="have no lookup"):
        app.jobs.ask(key)
    assert (app.jobs.ask(name=charge), app.jobs.counts()) == (0, {"unknown": 1})


@pytest.mark.parametrize("by_key", [True, False])
def test_undoing_a_cancel_does_not_run_a_delayed_job_early(app, by_key):
    remind = app.job(lambda _: None, name="remind")
    key = remind.enqueue(1, delay="30d").key
    due = app.jobs.get(key).run_at
    app.jobs.cancel(key)
    assert (app.jobs.retry(key) if by_key else app.jobs.retry(name=remind, state="cancelled")) == 1
    wait(app)
    assert (app.jobs.get(key).state, app.jobs.get(key).run_at) == ("queued", due)


@pytest.mark.parametrize("repair", ["retry", "cancel", "dismiss", "ask"])
@pytest.mark.parametrize("field", ["name", "state", "period", "subject", "error_class", "key_prefix"])
def test_a_repair_refuses_a_filter_that_is_none(repair, field):
    app = App(":memory:")
    app.job(lambda _: None, name="hook").enqueue(1)
    with pytest.raises(InvalidInput, match=f"{field} is None"):
        getattr(app.jobs, repair)(**{"name": "hook", field: None})
    assert app.jobs.counts() == {"queued": 1}


@pytest.mark.parametrize("repair", ["retry", "cancel", "dismiss"])
def test_a_repair_by_key_names_a_keyword_that_it_does_not_have(repair):
    app = App(":memory:")
    key = app.job(lambda _: None, name="hook").enqueue(1).key
    with pytest.raises(TypeError, match="there is no keyword 'at'"):
        getattr(app.jobs, repair)(key, at=NEXT_WEEK)
    assert app.jobs.counts() == {"queued": 1}


def test_each_job_takes_the_apps_defaults_unless_it_says_otherwise(make_app):
    app = make_app(defaults={"attempts": 2, "if_unknown": "retry", "allow_private": True})

    def doubts(_: int):
        raise Unknown

    with Receiver() as receiver:
        jobs = [
            app.job(doubts, name="inherits"),
            app.job(doubts, name="overrides", if_unknown="hold"),
            app.delivery(lambda _: Request(receiver.url), name="delivers"),
        ]
        keys = [job.enqueue(1, key="1").key for job in jobs]
        assert [ending(app, key) for key in keys] == [
            ("failed", ["unknown"] * 2),
            ("unknown", ["unknown"]),
            ("done", ["ok"]),
        ]


@pytest.mark.parametrize("option", ["name", "atempts"])
def test_a_default_that_is_no_option_for_all_jobs_is_a_build_error(option):
    with pytest.raises(BuildError, match=f"defaults of App .* no option '{option}'"):
        App(defaults={option: 1}).build()


def test_undoing_a_cancel_twice_does_not_run_it_early_either(app):
    remind = app.job(lambda _: None, name="remind")
    key = remind.enqueue(1, delay="30d").key
    app.jobs.cancel(key)
    app.jobs.retry(key)
    with pytest.raises(Refused, match="reschedule it"):
        app.jobs.retry(key)
    wait(app)
    assert app.jobs.counts() == {"queued": 1}
    app.jobs.reschedule(key, delay=0)
    wait(app)
    assert app.jobs.counts() == {"done": 1}


def test_asking_with_no_lookup_does_not_resend_a_job_that_was_cancelled_in_doubt(app):
    runs = []

    @app.job(dedupes_for="24h")
    def charge(order: int):
        runs.append(order)
        raise Unknown

    key = charge.enqueue(1).key
    wait(app)
    app.jobs.cancel(key)
    with pytest.raises(Refused, match="have no lookup"):
        app.jobs.ask(key)
    wait(app)
    assert (runs, app.jobs.get(key).state) == ([1], "unknown")


def test_a_later_lookup_can_be_asked_about_a_job_that_was_cancelled_in_doubt(make_app):
    old, new = make_app(), make_app()

    @old.job(dedupes_for="24h")
    def charge(order: int):
        raise Unknown

    key = charge.enqueue(1).key
    wait(old)
    old.jobs.cancel(key)
    new.job(lambda order: None, name="charge", dedupes_for="24h").lookup(lambda: True)
    wait(new)
    new.jobs.ask(key)
    run_until(new, TOMORROW)
    assert new.jobs.get(key).state == "done"


def test_a_new_lookup_can_be_asked_about_a_run_that_the_same_deploy_cuts_off_later(make_app):
    old, new, began = make_app(), make_app(), threading.Event()

    @old.job(name="charge")
    def charge(order: int, run: Run):
        began.set()
        run.cancelled.wait(60)
        raise Unknown

    key = charge.enqueue(1).key
    old.start()
    assert began.wait(20)
    do_chores(old)
    new.job(lambda order: None, name="charge").lookup(lambda: True)
    with new:
        do_chores(new)
        old.stop(0)
        until(lambda: new.jobs.get(key).state == "unknown")
        new.jobs.ask(key)
        run_until(new, TOMORROW)
        assert new.jobs.get(key).state == "done"


def sees_effects_after(seconds, clock):
    """A lookup that says no until the receiver has had this long to finish."""
    visible_at = clock.time() + seconds
    return lambda: clock.time() >= visible_at


def test_ask_does_not_believe_an_early_no_about_a_request_that_a_deploy_cut_off(make_app, virtual):
    old, new = make_app(), make_app()
    with Receiver(Reply(hold=threading.Event())) as receiver:
        old.delivery(lambda order: Request(receiver.url), name="charge", allow_private=True).enqueue(1, key="1")
        charge = new.delivery(lambda order: Request(receiver.url), name="charge", allow_private=True)
        charge.lookup(sees_effects_after(60, virtual))
        old.start()
        receiver.wait_for(1)
        do_chores(old)
        with new:
            do_chores(new)
            old.stop(0)
            until(lambda: new.jobs.get("charge:1").state == "unknown")
            new.jobs.ask("charge:1")
            run_until(new, TOMORROW)
        assert (new.jobs.get("charge:1").state, receiver.effects) == ("done", {"charge:1": 1})


def test_ask_does_not_believe_an_early_no_about_a_job_that_was_cancelled_while_it_settled(app, virtual):
    with Receiver(Reply(500, acts=True)) as receiver:
        in_doubt(app, receiver, 1).lookup(sees_effects_after(60, virtual))
        wait(app)
        app.jobs.cancel("hook:0")
        app.jobs.ask("hook:0")
        run_until(app, TOMORROW)
        assert (app.jobs.get("hook:0").state, receiver.effects) == ("done", {"hook:0": 1})


def test_ask_does_not_wait_again_once_the_lookup_has_been_asked(app):
    answers = [None] * 15 + [True]
    with Receiver(500) as receiver:
        in_doubt(app, receiver, 1).lookup(lambda: answers.pop(0))
        while len(answers) > 1:
            run_until(app, app.jobs.get("hook:0").run_at + timedelta(seconds=1))
        app.jobs.ask("hook:0")
        wait(app)
    assert app.jobs.get("hook:0").state == "done"


def test_a_new_lookup_does_not_forget_that_a_call_is_still_going(make_app, virtual):
    old, new, began, release = make_app(), make_app(), threading.Event(), threading.Event()

    def bill():
        began.set()
        release.wait(60)

    def charge(order: int) -> Call:
        return Call(bill)

    key = old.delivery(charge).enqueue(1).key
    new.delivery(charge).lookup(lambda: False)
    old.start()
    assert began.wait(20)
    virtual.advance("31s")
    until(lambda: old.jobs.get(key).state == "unknown")
    try:
        with new:
            do_chores(new)
            with pytest.raises(Refused, match="still going"):
                new.jobs.resolve(key, happened=False)
    finally:
        release.set()


def test_a_new_lookup_leaves_a_job_whose_payload_it_cannot_read(make_app):
    old, new = make_app(), make_app()

    @old.job
    def charge(order: int):
        raise Unknown

    key = charge.enqueue(1).key
    wait(old)
    new.job(lambda order: None, name="charge", version=2).lookup(lambda: True)
    run_until(new, NEXT_WEEK)
    assert new.jobs.get(key).state == "unknown"
