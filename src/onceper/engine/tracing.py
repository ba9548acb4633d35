"""A span for each attempt, in a process that has set an OpenTelemetry tracer provider. Elsewhere it imports nothing."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from onceper.engine.middleware import Middleware, Observed
from onceper.model.outcome import ANSWERS, SUCCESSES, Cause

_FINE = {*SUCCESSES, *ANSWERS, Cause.UNSTARTED}


def _in_use() -> bool:
    """That it has been imported is not enough, since web frameworks do that unasked."""
    trace = sys.modules.get("opentelemetry.trace")
    if not trace or not hasattr(trace, "get_tracer_provider"):  # another thread may be halfway through importing it
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def middleware() -> list[Middleware]:
    return [_traced] if _in_use() else []


def in_child(all_middleware: Sequence[Middleware]) -> list[Middleware]:
    """The worker makes an isolated run's span, so that it ends even if the child is killed. The child joins it."""
    return [_continued if one is _traced else one for one in all_middleware]


def traceparent() -> str | None:
    """What a new job's row gets, so that its attempts can link to the current span."""
    if not _in_use():
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


@contextmanager
def _continued(run: Observed) -> Iterator[None]:
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    context.attach(TraceContextTextMapPropagator().extract({"traceparent": run.row.trace or ""}))
    yield


@contextmanager
def _traced(run: Observed) -> Iterator[None]:
    """The root of a trace of its own, as a job may run days after it was enqueued."""
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    row = run.row
    carried = TraceContextTextMapPropagator().extract({"traceparent": row.trace or ""})
    enqueuer = trace.get_current_span(carried).get_span_context()
    facts: dict[str, str | int | None] = {"key": row.key, "job": row.name, "attempt": row.attempt}
    facts |= {"subject": row.subject, "period": row.period}
    span: trace.Span = trace.INVALID_SPAN
    with suppress(Exception):  # a user's sampler or span processor must not stop the job
        span = trace.get_tracer("onceper").start_span(
            row.name,
            context.Context(),
            trace.SpanKind.CONSUMER,
            {f"onceper.{name}": value for name, value in facts.items() if value is not None},
            [trace.Link(enqueuer)] if enqueuer.is_valid else [],
        )
    with trace.use_span(span):
        yield
    result = run.result
    span.set_attribute("onceper.outcome", result.word)
    if result.host:
        span.set_attribute("onceper.host", result.host)
    if result.cause is not Cause.SNOOZED and (result.error or result.cause not in _FINE):
        # An exception's own text may hold a secret. The result's detail is the redacted form.
        span.set_attribute("error.type", result.error_class or result.word)
        span.set_status(trace.StatusCode.ERROR, result.detail)
    with suppress(Exception):
        span.end()
