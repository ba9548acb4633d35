"""Retry, replay, cancel and resolve: one job at once, and several after a question that says how many."""

from contextlib import suppress
from datetime import datetime

from fastapi import APIRouter, Response
from starlette.datastructures import QueryParams

from onceper.errors import InvalidInput
from onceper.ops import actions
from onceper.ops.selection import Selection
from onceper.web.pages.jobs import filters_in
from onceper.web.pages.view import Form, View, address, way_back

router = APIRouter()


def _action(values: QueryParams) -> actions.Action:
    if (name := values.get("action", "")) not in actions.BY_NAME:
        raise InvalidInput(f"action must be one of {', '.join(actions.BY_NAME)}")
    return actions.BY_NAME[name]


def _selection(view: View, values: QueryParams) -> Selection:
    repair = _action(values).repair
    if chosen := values.get("chosen"):
        return view.ops.select_keys(repair, view.ops.remembered_keys(chosen))
    if not (filters := filters_in(values)):
        raise InvalidInput("select some jobs first, or filter them")
    return view.ops.select_searched(repair, filters, view.totals)


@router.get("/jobs/ask")
def ask(view: View) -> Response:
    values = view.request.query_params
    back = way_back(values, "jobs")

    def question() -> Response:
        selection = _selection(view, values)
        return view.show(
            "ask_repair.html",
            action=_action(values),
            selection=selection,
            forecast=selection.forecast(),
            filters=filters_in(values),
            fields=[pair for pair in values.multi_items() if pair[0] not in ("back", "seen", "once")],
            back=back,
            live=False,
        )

    return view.ask(question, back)


@router.post("/jobs/ask")
def choose(view: View, form: Form) -> Response:
    """The question about ticked jobs gets an address of its own, so that Back has no form to send again."""
    keys = form.getlist("key")
    chosen = view.ops.remember_keys(keys) if keys else None
    return view.go(address("jobs/ask", action=form.get("action"), chosen=chosen, back=form.get("back")))


@router.post("/jobs/repair")
def repair_many(view: View, form: Form) -> Response:
    def action() -> str:
        done = _selection(view, form).as_seen(form.get("seen", "")).apply(view.who.name)
        return " ".join(_action(form).told(done))

    return view.act(action, form.get("back", "jobs"))


@router.post("/job")
def repair_one(view: View, form: Form) -> Response:
    key, action = form.get("key", ""), _action(form)

    def apply() -> str:
        done = view.app.jobs.select(action.repair, key, {}).as_seen(form.get("seen")).apply(view.who.name)
        return " ".join(action.told(done, key))

    return view.act(apply, form.get("back", address("job", key=key)))


@router.post("/job/reschedule")
def reschedule(view: View, form: Form) -> Response:
    key, to = form.get("key", ""), form.get("to", "").strip()

    def apply() -> str:
        at = _instant(to) if "-" in to[1:] else None
        view.app.jobs.reschedule(key, at=at, delay=None if at else to, by=view.who.name, seen=form.get("seen"))
        return f"Moved {key}."

    return view.act(apply, address("job", key=key))


def _instant(text: str) -> datetime:
    with suppress(ValueError):
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    raise InvalidInput(f"{text[:50]!r} is not an instant with its offset, such as 2026-10-19T08:00+02:00")
