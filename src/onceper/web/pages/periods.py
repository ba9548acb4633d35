"""Each fan-out's periods, one subject's jobs across them, and replay."""

from fastapi import APIRouter, Response

from onceper.app import App
from onceper.fanouts import FanOut
from onceper.model.job import Kind, State
from onceper.ops import replay as ops
from onceper.ops.crons import crons, schedules
from onceper.ops.periods import Progress, progress
from onceper.ops.status import plural
from onceper.web.pages.view import PAGE_SIZE, Form, View, address

router = APIRouter()

RECENT = 8  # periods of each job, until one job is chosen


def _listable(app: App) -> set[str]:
    """The jobs whose subjects this process has the code to list."""
    return {one.job.name for one in app.registry.definitions if isinstance(one, FanOut)}


@router.get("/periods")
def periods(view: View, job: str = "", subject: str = "") -> Response:
    app, subject = view.app, subject.strip()
    rows = [row for row in schedules(app.registry).values() if row.kind == Kind.FAN_OUT]
    by_job: dict[str, list[Progress]] = {row.target: [] for row in rows} | progress(
        app.registry.runtime.store, view.totals, rows
    )
    shared = {"job": job, "subject": subject, "listable": _listable(app)}
    if subject:
        found = app.jobs.list(name=job or None, subject=subject, limit=PAGE_SIZE + 1, offset=view.offset)
        had = {(one.name, one.period) for one in found}
        whole = view.page == 1 and len(found) <= PAGE_SIZE
        recent = [one for name in {one.name for one in found} or [job] for one in by_job.get(name, [])[:RECENT]]
        gaps = [one for one in recent if whole and not (one.again or one.pruned) and (one.job, one.period) not in had]
        return view.show("subject.html", jobs=found, gaps=gaps, **shared)
    names = [job] if job else view.paged(sorted(by_job))
    shown = {name: view.paged(by_job.get(name, [])) if job else by_job[name][: RECENT + 1] for name in names}
    ticks = crons(app.registry, [row for row in rows if row.target in shown], 1)
    return view.show("periods.html", by_job=shown, fan_outs=ticks, most=PAGE_SIZE if job else RECENT, **shared)


@router.get("/periods/replay")
def ask_to_replay(view: View, job: str, period: str) -> Response:
    planned = ops.replay(view.app.registry, job, period, preview=True)
    store = view.app.registry.runtime.store
    known = progress(store, view.totals, store.schedules.fan_outs(None)).get(job, [])
    is_open = any(one.period == period and not one.again and one.listing != State.DONE for one in known)
    return view.show("ask_replay.html", job=job, period=period, planned=planned, is_open=is_open, live=False)


@router.post("/periods/replay")
def replay(view: View, form: Form) -> Response:
    job, period = form.get("job", ""), form.get("period", "")

    def action() -> str:
        done = ops.replay(view.app.registry, job, period, form.get("subject"), by=view.who.name)
        return f"Queued {plural(done.queued)} for {period}. {done.rejects if done.rejects.count else ''}"

    return view.act(action, form.get("back", address("periods", job=job)))
