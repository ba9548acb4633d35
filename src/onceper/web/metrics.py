"""For monitoring: the signals of `status` in Prometheus's format, and whether this process is well."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool

from onceper.errors import DatabaseError
from onceper.model.job import State
from onceper.ops.status import Status
from onceper.web.context import TheApp, TheThresholds, problem

router = APIRouter(tags=["monitoring"])

_PER_JOB = {
    "oldest_due_seconds": "How long the oldest due job has waited.",
    "oldest_unclaimable_seconds": "How long a job has waited that no live worker knows.",
    "oldest_in_doubt_seconds": "How long the oldest doubt has lasted.",
    "oldest_retrying_seconds": "How long a job has kept failing and being retried.",
    "failing_for_seconds": "How long all recent attempts have been failing.",
    "longest_run_seconds": "How long the oldest run without a timeout has lasted.",
    "past_lease": "Runs whose worker is gone.",
    "past_timeout": "Runs that are past their timeout.",
    "paused_subjects": "Subjects whose jobs are paused.",
    "broken_rules": "Rules that cannot be read.",
    "missed_rules": "Rules whose newest occurrence was missed.",
}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(app: TheApp, thresholds: TheThresholds) -> Response:
    """The signals of the whole database, so every replica gives the same."""
    text = generate_latest(_Gauges(app.ops.status(thresholds)))
    return Response(text, media_type="text/plain; version=0.0.4")


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz", response_class=PlainTextResponse, openapi_extra={"security": []})
async def healthz(app: TheApp) -> Response:
    """503 if this process's worker makes no progress or, if it has none, if the database cannot be read."""
    if app.started:  # this is answered on the loop, since a hung database may hold every thread of the pool
        reason = app.stalled()
        return problem(503, f"the worker has stalled: {reason}") if reason else PlainTextResponse("ok\n")
    try:
        await run_in_threadpool(app.ops.pauses)  # any query would do
    except DatabaseError:
        return problem(503, "the database cannot be read")
    return PlainTextResponse("ok\n")


def _gauge(name: str, text: str, labels: str, samples: Iterable[tuple[object, ...]]) -> GaugeMetricFamily:
    """`labels` are separated by spaces. A sample is a value for each of them, and then the number."""
    family = GaugeMetricFamily(f"onceper_{name}", text, labels=labels.split())
    for *values, number in samples:
        family.add_metric(list(map(str, values)), float(number or 0))  # type: ignore[arg-type]
    return family


@dataclass(eq=False)
class _Gauges(Collector):
    """No label holds a key, a subject, a period, a rule or a worker, since those have no end."""

    found: Status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        found, jobs = self.found, self.found.jobs.values()
        yield _gauge("healthy", "1 if status finds no problem.", "", [(found.healthy,)])
        problems = Counter((one.kind, one.name or "") for one in found.problems)
        yield _gauge("problems", "What status finds.", "kind name", ((*one, n) for one, n in problems.items()))
        counts = ((job.name, state, job.counts[state]) for job in jobs for state in State)
        yield _gauge("jobs", "Jobs in each state.", "name state", counts)
        errors = (
            (job.name, state, error_class, count)
            for job in jobs
            for state, classes in [("queued", job.retries), ("failed", job.failed), ("unknown", job.unknown)]
            for error_class, count in classes.items()
        )
        yield _gauge("errors", "Jobs that await a retry or a person.", "name state error_class", errors)
        rests = (
            (job.name, scope, error_class, count)
            for job in jobs
            for scope, classes in job.rests.items()
            for error_class, count in classes.items()
        )
        yield _gauge("rests", "Subjects and origins that rest.", "name scope error_class", rests)
        for name, text in _PER_JOB.items():
            yield _gauge(name, text, "name", ((job.name, getattr(job, name.removesuffix("_seconds"))) for job in jobs))
        paused = ((job.name, one, one in job.paused) for job in jobs for one in ("scheduling", "working"))
        yield _gauge("paused", "1 if it is paused.", "name activity", paused)
        periods = [job.current_period for job in jobs if job.current_period]
        subjects = ((period.job, state, period.counts[state]) for period in periods for state in State)
        yield _gauge("period_jobs", "Jobs of the newest period in each state.", "name state", subjects)
        complete = ((job.name, job.due_period.complete) for job in jobs if job.due_period)
        yield _gauge("period_complete", "1 if the newest period that is due has reached everyone.", "name", complete)
        for which in ("next", "last"):
            runs = ((cron.name, getattr(cron, f"{which}_run_at")) for cron in found.crons if not cron.retired)
            times = ((name, at.timestamp()) for name, at in runs if at)
            yield _gauge(f"cron_{which}_run_timestamp_seconds", f"A cron's or a fan-out's {which} run.", "name", times)
        yield _gauge("oldest_due_rule_seconds", "How late the latest rule is.", "", [(found.oldest_due_rule,)])
        yield _gauge("workers", "Live workers.", "", [(len(found.workers),)])
        yield _gauge("worker_slots", "Their concurrency in all.", "", [(sum(w.concurrency for w in found.workers),)])
        yield _gauge("leader", "1 if a live worker leads.", "", [(found.leader is not None,)])
