"""Each fan-out's periods, one subject's jobs across them, and replay."""

from fastapi import APIRouter, Response

from onceper.model.job import Kind
from onceper.model.records import JobRecord
from onceper.ops.periods import Progress
from onceper.ops.status import plural
from onceper.web.pages.view import PAGE_SIZE, Form, View, address

router = APIRouter()

RECENT = 8  # periods of each job, until one job is chosen


@router.get("/periods")
def periods(view: View, job: str = "", subject: str = "") -> Response:
    subject = subject.strip()
    fan_outs = [row for row in view.ops.schedules().values() if row.kind == Kind.FAN_OUT]
    by_job = view.ops.periods_by_job(view.totals, fan_outs)
    shared = {"job": job, "subject": subject, "listable": view.ops.listable_jobs()}
    if subject:
        found = view.app.jobs.list(name=job or None, subject=subject, limit=PAGE_SIZE + 1, offset=view.offset)
        shows_them_all = view.page == 1 and len(found) <= PAGE_SIZE
        gaps = _gaps(found, by_job, job) if shows_them_all else []
        return view.show("subject.html", jobs=found, gaps=gaps, **shared)
    if job:
        shown = {job: view.paged(by_job.get(job, []))}
    else:
        shown = {name: by_job[name][: RECENT + 1] for name in view.paged(sorted(by_job))}
    ticks = view.ops.crons_of([row for row in fan_outs if row.target in shown], recent=1)
    return view.show("periods.html", by_job=shown, fan_outs=ticks, most=PAGE_SIZE if job else RECENT, **shared)


def _gaps(jobs: list[JobRecord], by_job: dict[str, list[Progress]], chosen_job: str) -> list[Progress]:
    """The recent periods in which the subject that has these jobs has none."""
    had = {(job.name, job.period) for job in jobs}
    names = {job.name for job in jobs} or {chosen_job}
    recent = [period for name in names for period in by_job.get(name, [])[:RECENT]]
    return [one for one in recent if not (one.again or one.pruned) and (one.job, one.period) not in had]


@router.get("/periods/replay")
def ask_to_replay(view: View, job: str, period: str) -> Response:
    planned = view.ops.replay(job, period, preview=True)
    is_open = view.ops.is_partly_listed(view.totals, job, period)
    return view.show("ask_replay.html", job=job, period=period, planned=planned, is_open=is_open, live=False)


@router.post("/periods/replay")
def replay(view: View, form: Form) -> Response:
    job, period = form.get("job", ""), form.get("period", "")

    def action() -> str:
        done = view.ops.replay(job, period, form.get("subject"), by=view.who.name)
        return f"Queued {plural(done.queued)} for {period}. {done.rejects if done.rejects.count else ''}"

    return view.act(action, form.get("back", address("periods", job=job)))
