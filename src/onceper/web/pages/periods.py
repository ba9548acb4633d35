"""Each fan-out's periods, one subject across them, and replay."""

from typing import Any

from fastapi import APIRouter, Response

from onceper.errors import InvalidInput, OnceperError
from onceper.model.job import Kind
from onceper.ops.door import log_request_failed
from onceper.ops.periods import check_sought
from onceper.ops.replay import Replayed, told
from onceper.ops.subjects import MOST_COUNTED
from onceper.support.redact import describe
from onceper.web.pages.view import PAGE_SIZE, Form, View, address, way_back

router = APIRouter()

RECENT = 8  # periods of each job, until a job or a period is chosen


@router.get("/periods")
def periods(view: View, job: str = "", subject: str = "", period: str = "", not_done: bool = False) -> Response:
    period = period.strip()
    shared = {"job": job, "period": period, "mistake": None, "listable": view.ops.listable_jobs()}
    try:
        if period:
            check_sought(period)
    except InvalidInput as error:
        period, shared["mistake"] = "", str(error)
    if subject.strip():
        return _of_subject(view, subject, job, period, not_done, shared)
    fan_outs = [row for row in view.ops.schedules().values() if row.kind == Kind.FAN_OUT]
    by_job = view.ops.periods_by_job(view.totals, fan_outs)
    if period:
        is_sought = {name: view.ops.sought_periods(name, period) for name in by_job}
        by_job = {name: [one for one in found if is_sought[name](one.period)] for name, found in by_job.items()}
    most = PAGE_SIZE if job or period else RECENT
    if job:
        shown = {job: view.paged(by_job.get(job, []))}
    else:
        shown = {name: by_job[name][: most + 1] for name in view.paged(sorted(by_job))}
    ticks = view.ops.crons_of([row for row in fan_outs if row.target in shown], recent=1)
    return view.show("periods.html", by_job=shown, fan_outs=ticks, most=most, **shared)


def _of_subject(view: View, typed: str, job: str, period: str, not_done: bool, shared: dict[str, Any]) -> Response:
    # Spaces around it are a slip of the hand, unless a subject really has them.
    subject = typed if typed != typed.strip() and view.ops.has_subject(typed) else typed.strip()
    found = view.ops.subject(
        subject,
        view.totals,
        job=job or None,
        period=period or None,
        not_done=not_done,
        limit=PAGE_SIZE + 1,
        offset=view.offset,
    )
    return view.show("subject.html", found=found, not_done=not_done, most_counted=MOST_COUNTED, **shared)


def _replay(view: View, job: str, period: str, subject: str | None = None, **options: Any) -> Replayed:
    """It runs the user's listing, whose errors are told as a refusal is."""
    try:
        return view.ops.replay(job, period, subject, by=view.who.name, **options)
    except OnceperError:
        raise
    except Exception as error:
        log_request_failed(error)
        sentences = [f"Listing the subjects of {period} failed: {describe(error)}", *getattr(error, "__notes__", [])]
        raise OnceperError(". ".join(sentences)) from None


@router.get("/periods/replay")
def ask_to_replay(view: View, job: str, period: str) -> Response:
    back = way_back(view.request.query_params, address("periods", job=job))

    def question() -> Response:
        planned = _replay(view, job, period, preview=True)
        is_open = view.ops.is_partly_listed(view.totals, job, period)
        values = {"job": job, "period": period, "planned": planned, "is_open": is_open}
        return view.show("ask_replay.html", **values, back=back, live=False)

    return view.ask(question, back)


@router.post("/periods/replay")
def replay(view: View, form: Form) -> Response:
    job, period, subject = form.get("job", ""), form.get("period", ""), form.get("subject")

    def action() -> str:
        done = _replay(view, job, period, subject, seen=form.get("seen"))
        rejects = [str(done.rejects)] if done.rejects.count else []
        return " ".join([f"Replayed {period} of {job}{f' for {subject}' if subject else ''}.", *told(done), *rejects])

    return view.act(action, form.get("back", address("periods", job=job)))
