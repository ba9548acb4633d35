import asyncio
import inspect

import pytest
from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from onceper import testing
from tests.ops.conftest import Shop
from tests.web.conftest import TOKEN, client_of


@pytest.fixture
def spans(monkeypatch):
    """Sets a provider for this test alone, which the public call cannot. Gives the ended spans of a name."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return lambda name=None: [span for span in exporter.get_finished_spans() if name in (None, span.name)]


def span(name):
    return trace.get_tracer("shop").start_as_current_span(name)


def links(span):
    return [(link.context.trace_id, link.context.span_id) for link in span.links]


def ids(span):
    return span.context.trace_id, span.context.span_id


def test_each_attempt_is_current_in_its_handler_and_links_to_its_enqueuer(app, spans):
    @app.job
    def threaded(number: int) -> None:
        with span(f"inside {number}"):
            pass

    @app.job
    async def looped(number: int) -> None:
        await asyncio.sleep(0)
        threaded(number)

    for number in range(12):
        job = (threaded, looped)[number % 2]
        with span(f"request {number}"):
            if number < 4:
                job.enqueue(number, key=str(number))
            elif number < 8:
                asyncio.run(job.aenqueue(number, key=str(number)))
            else:
                job.enqueue_many([number], key=str)
    testing.wait(app)
    attempts = {one.attributes["onceper.key"].partition(":")[2]: one for one in spans("threaded") + spans("looped")}
    for number in range(12):
        [request], [inside], attempt = spans(f"request {number}"), spans(f"inside {number}"), attempts[str(number)]
        assert inside.parent == attempt.context and attempt.parent is None
        assert links(attempt) == [ids(request)] and attempt.status.is_ok


def test_each_failed_attempt_has_a_span_that_holds_no_secret(app, spans):
    @app.job(attempts=2, backoff=0)
    def call(card: str) -> None:
        raise OSError("no reply from https://ann:secret@example.com/secret?key=secret")

    call.enqueue("secret", key="a")
    testing.wait(app)
    assert [one.attributes["onceper.attempt"] for one in spans()] == [1, 2]
    for one in spans():
        assert (one.attributes["error.type"], one.status.is_ok, links(one)) == ("error", False, [])
        assert "example.com" in one.status.description and "secret" not in one.to_json()


def test_subjects_link_to_their_fan_out(app, spans):
    Shop(app)
    testing.run_until(app, "2026-10-20T00:00Z")
    [listing] = spans("customers")
    assert {one.attributes["onceper.subject"]: links(one) for one in spans("digest")} == {
        "ann": [ids(listing)],
        "bob": [ids(listing)],
    }


def test_a_job_from_the_api_links_to_the_callers_trace_and_no_span_holds_the_token(app, spans):
    app.job(lambda payload: None, name="work")
    client = client_of(app)
    client.get(f"/api/status?token={TOKEN}")
    client.post("/api/jobs", json={"name": "work"}, headers={"traceparent": f"00-{77:032x}-{5:016x}-01"})
    testing.wait(app)
    traces_requests = "telemetry" in inspect.signature(FastAPI).parameters  # Older versions make no span.
    assert [trace_id for one in spans("work") for trace_id, _ in links(one)] == ([77] if traces_requests else [])
    assert not any(TOKEN in one.to_json() for one in spans())


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_span_processor_stops_no_job(app, spans, hook):
    broken = type("Broken", (SpanProcessor,), {hook: lambda *args, **kwargs: 1 / 0})
    trace.get_tracer_provider().add_span_processor(broken())
    app.job(lambda payload: None, name="work").enqueue(None)
    testing.wait(app)
    assert app.jobs.counts() == {"done": 1}


def test_without_a_provider_nothing_is_imported_or_observed(project):
    project.write("""
        import sys
        from onceper import App, testing
        app = App(":memory:")
        app.job(lambda payload: None, name="work").enqueue(None)
        testing.wait(app)
        print(app.jobs.counts()["done"], "opentelemetry" in sys.modules)
        import opentelemetry.trace
        print(app.plan().middleware)
    """)
    process = project.python("jobs.py")
    process.wait()
    assert process.output().split() == ["1", "False", "[]"]


def test_an_isolated_run_has_its_span_in_the_worker_and_the_child_joins_it(app, spans):
    work = app.job(
        lambda n: trace.get_current_span().get_span_context().span_id, name="work", isolate=True, result=True
    )
    with app:
        in_child = work.enqueue(1).result(20)
    assert [span.context.span_id for span in spans("work")] == [in_child]
