"""The verdict, the charts and each name's signals."""

from collections import Counter
from typing import Literal

from fastapi import APIRouter, Response

from onceper.ops.status import HEALTHY, Problem, verdict
from onceper.web.context import TheThresholds
from onceper.web.pages.charts import SPANS, charts
from onceper.web.pages.view import STATES, View, address

router = APIRouter()


@router.get("/")
def overview(view: View, limits: TheThresholds, span: Literal["1h", "6h", "24h", "7d"] = "1h") -> Response:
    found = view.ops.status(limits)
    troubled = {problem.name for problem in found.problems}
    crons = {cron.name for cron in found.crons}
    names = [job for job in found.jobs.values() if job.name not in crons]
    counts = Counter[str]()
    for job in names:
        counts.update(job.counts)
    return view.show(
        "overview.html",
        status=found,
        caveat=None if verdict(found) == HEALTHY else verdict(found),
        counts=counts,
        names=view.paged(sorted(names, key=lambda job: job.name not in troubled)),
        charts=charts(view.ops, span),
        span=span,
        spans=SPANS,
        where_to_look=_where_to_look,
    )


def _where_to_look(problem: Problem) -> str:
    if problem.kind in ("missed_tick", "cron_failed", "cron_skipped", "unscheduled"):
        return address("crons", q=problem.name)
    if problem.kind == "missed_period":
        return address("periods")
    if problem.kind == "missed_rule":
        return address("jobs", name=problem.name, state="skipped", error_class="missed")
    if problem.kind in ("late_rule", "broken_rule"):
        return address("rules", job=problem.name, state="broken" if problem.name else "active")
    if problem.subject or problem.origin:
        return address("inbox")
    state = (problem.command or "").rpartition(" ")[2]  # the command ends in `--state STATE` if it lists jobs
    return address("jobs", name=problem.name, state=state if state in STATES else "queued")
