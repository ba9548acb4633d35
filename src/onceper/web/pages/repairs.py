"""Retry, replay, cancel and resolve: one job at once, and several after a question that says how many."""

from urllib.parse import quote

from fastapi import APIRouter, Response
from starlette.datastructures import QueryParams

from onceper.errors import InvalidInput
from onceper.ops import actions
from onceper.ops.selection import Selection
from onceper.ops.status import plural
from onceper.web.pages.jobs import filters_in
from onceper.web.pages.view import Form, View, address

router = APIRouter()


def _action(values: QueryParams) -> actions.Action:
    if (name := values.get("action", "")) not in actions.BY_NAME:
        raise InvalidInput(f"action must be one of {', '.join(actions.BY_NAME)}")
    return actions.BY_NAME[name]


def _selection(view: View, values: QueryParams) -> Selection:
    repair = _action(values).repair
    if keys := values.getlist("key"):
        return view.ops.select_keys(repair, keys)
    if not (filters := filters_in(values)):
        raise InvalidInput("select some jobs first, or filter them")
    return view.ops.select_searched(repair, filters, view.totals)


def _ask(view: View, values: QueryParams) -> Response:
    selection = _selection(view, values)
    return view.show(
        "ask_repair.html",
        action=_action(values),
        selection=selection,
        filters=filters_in(values),
        fields=[pair for pair in values.multi_items() if pair[0] not in ("seen", "once")],
        back=quote(values.get("back", "jobs").lstrip("/"), safe="/?=&+%"),
        live=False,
    )


@router.get("/jobs/ask")
def ask_about_a_filter(view: View) -> Response:
    return _ask(view, view.request.query_params)


@router.post("/jobs/ask")
def ask_about_keys(view: View, form: Form) -> Response:
    return _ask(view, form)


@router.post("/jobs/repair")
def repair_many(view: View, form: Form) -> Response:
    def action() -> str:
        done = _selection(view, form).as_seen(form.get("seen", "")).apply(view.who.name)
        left = [f"Left {number:,} alone: {reason}." for reason, number in done.left.items() if number]
        return " ".join([_action(form).did.format(plural(done.changed)), *left])

    return view.act(action, form.get("back", "jobs"))


@router.post("/job")
def repair_one(view: View, form: Form) -> Response:
    key, action = form.get("key", ""), _action(form)

    def apply() -> str:
        view.app.jobs.select(action.repair, key, {}).as_seen(form.get("seen")).apply(view.who.name)
        return action.did.format(key)

    return view.act(apply, form.get("back", address("job", key=key)))
