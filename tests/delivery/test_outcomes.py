"""The table of outcomes, from the row to the receiver and back."""

import threading

import pytest

from onceper import BuildError, Refused, Request, Run
from onceper.testing import Receiver, Reply, run_until, wait
from tests.servers import free_port
from tests.support import until

NEXT_WEEK = "2026-10-25T12:00Z"
ACTS_THEN_500 = Reply(500, acts=True)


def hook(app, receiver, **options):
    url = receiver if callable(receiver) else lambda: receiver.url

    @app.delivery(**{"allow_private": True} | options)
    def hook(event: int):
        return url() and Request(url(), json=event)

    hook.enqueue(1, key="1")
    return hook


def ending(app):
    run_until(app, NEXT_WEEK)
    record = app.jobs.get("hook:1")
    return record.state, [attempt.outcome for attempt in record.attempts]


@pytest.mark.parametrize(
    ("reply", "state", "outcomes"),
    [
        (204, "done", ["ok"]),
        (408, "done", ["http_408", "ok"]),
        (429, "done", ["http_429", "ok"]),
        (Reply(503, headers={"Retry-After": 1}), "done", ["http_503", "ok"]),
        (502, "done", ["http_502", "ok"]),  # listed in retry_on
        (503, "unknown", ["http_503"]),
        (500, "unknown", ["http_500"]),
        (302, "unknown", ["http_302"]),
        (Reply(disconnect=True), "unknown", ["disconnect"]),
        (Reply(hold=threading.Event()), "unknown", ["timeout"]),
        (301, "failed", ["http_301"]),
        (400, "failed", ["http_400"]),
        (409, "failed", ["http_409"]),
    ],
)
def test_each_reply_leads_where_the_table_says(app, reply, state, outcomes):
    with Receiver(reply) as receiver:
        hook(app, receiver, timeout="1s" if outcomes == ["timeout"] else "30s", retry_on=[502])
        assert ending(app) == (state, outcomes)
        assert [request.key for request in receiver.requests] == ["hook:1"] * len(outcomes)


@pytest.mark.parametrize(
    ("url", "options", "expected"),
    [
        (lambda: None, {}, ("done", ["nothing_to_send"])),
        (lambda: 1 / 0, {}, ("failed", ["error", "error"])),
        (lambda: f"http://127.0.0.1:{free_port()}", {}, ("failed", ["connect", "connect"])),
        (lambda: f"http://127.0.0.1:{free_port()}", {"allow_private": False}, ("failed", ["blocked"])),
        (lambda: "example.com/hook", {}, ("failed", ["bad_url"])),
    ],
)
def test_a_request_that_never_left_raises_no_doubt(app, url, options, expected):
    hook(app, url, attempts=2, **options)
    assert ending(app) == expected


def test_a_retry_is_not_before_retry_after(app):
    with Receiver(Reply(429, headers={"Retry-After": 3600})) as receiver:
        hook(app, receiver)
        run_until(app, "2026-10-18T12:59:59+02:00")
        assert len(receiver.requests) == 1
        run_until(app, "2026-10-18T13:00:00+02:00")
        assert receiver.effects == {"hook:1": 1}


def test_the_mark_is_committed_before_the_request_arrives(app):
    marks = []

    def script(request):
        marks.append(app.registry.runtime.store.jobs.get(["hook:1"])["hook:1"].sending)
        return 200

    with Receiver(script=script) as receiver:
        hook(app, receiver)
        wait(app)
    assert marks == [1]


@pytest.mark.parametrize(("first", "requests"), [(ACTS_THEN_500, 1), (500, 2)])
def test_a_lookup_is_asked_a_timeout_after_the_deadline_and_decides(app, first, requests):
    start, asked = app.clock.time(), []
    with Receiver(first) as receiver:

        @hook(app, receiver, dedupes_for="24h").lookup
        def arrived(run: Run):
            asked.append(app.clock.time() - start)
            return receiver.happened(run.idempotency_key)

        assert ending(app)[0] == "done"
        assert (asked, len(receiver.requests), receiver.effects) == ([60], requests, {"hook:1": 1})


def test_a_receiver_that_dedupes_gets_the_same_key_again(app):
    with Receiver(ACTS_THEN_500, 409, dedupes=True) as receiver:
        hook(app, receiver, dedupes_for="24h")
        assert ending(app) == ("done", ["http_500", "http_409", "ok"])
        assert receiver.effects == {"hook:1": 1}


def test_the_dedupe_window_counts_from_the_first_request_that_left(app):
    with Receiver(429, ACTS_THEN_500) as receiver:
        hook(app, receiver, dedupes_for="1h", backoff=lambda attempt: "59m15s")
        assert ending(app) == ("unknown", ["http_429", "http_500"])
        assert len(receiver.requests) == 2
    assert "window" in app.jobs.get("hook:1").error


def test_a_repeat_never_goes_to_another_url(app):
    with Receiver(ACTS_THEN_500) as receiver:
        hook(app, lambda: f"{receiver.url}/{len(receiver.requests)}", dedupes_for="24h")
        assert ending(app) == ("unknown", ["http_500"])
        assert len(receiver.requests) == 1
    assert "URL changed" in app.jobs.get("hook:1").error


@pytest.mark.parametrize(
    ("options", "later", "state"),
    [
        ({"dedupes_for": "24h"}, 400, "unknown"),
        ({"dedupes_for": "24h"}, 429, "unknown"),
        ({"if_unknown": "retry"}, 400, "unknown"),
        ({"if_unknown": "retry"}, 429, "failed"),
        ({"if_unknown": "retry"}, 500, "failed"),
    ],
)
def test_doubt_outlasts_a_later_refusal_and_the_last_attempt(app, options, later, state):
    with Receiver(500, later) as receiver:
        hook(app, receiver, attempts=2, **options)
        assert ending(app) == (state, ["http_500", f"http_{later}"])
    assert app.jobs.get("hook:1").doubted


@pytest.mark.parametrize("options", [{"dedupes_for": "24h"}, {"if_unknown": "retry"}])
def test_doubt_outlasts_a_retry_that_has_nothing_to_send(app, options):
    with Receiver(ACTS_THEN_500) as receiver:
        hook(app, lambda: None if receiver.requests else receiver.url, **options)
        assert ending(app) == ("unknown", ["http_500", "nothing_to_send"])


@pytest.mark.parametrize("first", [[], [429]])
def test_a_backoff_that_would_outlast_the_dedupe_window_is_cut_short(app, first):
    with Receiver(*first, ACTS_THEN_500, dedupes=True) as receiver:
        hook(app, receiver, dedupes_for="10m", backoff=lambda attempt: "8m" if first and attempt == 1 else "15m")
        assert ending(app)[0] == "done"
        assert receiver.effects == {"hook:1": 1}


def test_doubt_outlasts_a_cancel(app):
    with Receiver(500) as receiver:
        hook(app, receiver, dedupes_for="24h")
        wait(app)
        with pytest.raises(Refused):
            app.jobs.retry("hook:1")
        app.jobs.cancel("hook:1")
        assert ending(app) == ("unknown", ["http_500"])


def test_doubt_outlasts_a_deploy_that_drops_its_way_out(make_app):
    with Receiver(500) as receiver:
        old, new = make_app(), make_app()
        hook(old, receiver, dedupes_for="24h")
        wait(old)
        hook(new, receiver)
        assert ending(new) == ("unknown", ["http_500"])
        assert len(receiver.requests) == 1


def test_cancelling_a_request_in_flight_leaves_it_in_doubt(app):
    with Receiver(Reply(hold=threading.Event())) as receiver:
        hook(app, receiver, if_unknown="retry")
        app.start()
        receiver.wait_for(1)
        app.jobs.cancel("hook:1")
        until(lambda: app.jobs.get("hook:1").state != "running")
        assert ending(app) == ("unknown", ["cancelled"])


def test_a_stop_before_the_mark_sends_nothing_and_raises_no_doubt(app):
    building = threading.Event()
    with Receiver() as receiver:

        @app.delivery(allow_private=True, attempts=1)
        def hook(event: int, run: Run):
            if not building.is_set():
                building.set()
                run.cancelled.wait()
                return None
            return Request(receiver.url)

        hook.enqueue(1, key="1")
        app.start()
        assert building.wait(30)
        app.stop(0)
        assert (app.jobs.get("hook:1").state, receiver.requests) == ("queued", [])
        assert ending(app) == ("done", ["stopped", "ok"])


def test_a_deadline_that_does_not_fit_the_dedupe_window_is_a_build_error(app):
    app.delivery(lambda event: None, name="hook", timeout="2m", dedupes_for="1m")
    with pytest.raises(BuildError, match=r"dedupes_for \(1m\).*timeout \(2m\)"):
        app.build()
