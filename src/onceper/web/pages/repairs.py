"""Retry, replay, cancel and resolve: one job at once, and several after a question that says how many."""

from dataclasses import dataclass
from urllib.parse import quote

from fastapi import APIRouter, Response
from starlette.datastructures import QueryParams

from onceper.engine import repairs
from onceper.errors import InvalidInput
from onceper.ops.selection import Selection
from onceper.ops.status import plural
from onceper.support.redact import storable
from onceper.web.pages.jobs import chosen, given
from onceper.web.pages.view import Form, View, address

router = APIRouter()


@dataclass(frozen=True)
class Action:
    repair: repairs.Repair
    question: str
    did: str
    effect: str
    grave: bool = False


_AFRESH = "Each gets a fresh set of attempts, and keeps its key."
ACTIONS = {
    "retry": Action(repairs.RETRY, "Retry {}", "Queued {} again.", f"{_AFRESH} A waiting job becomes due now."),
    "replay": Action(repairs.REPLAY, "Replay {}", "Queued {} again.", _AFRESH),
    "cancel": Action(
        repairs.CANCEL,
        "Cancel {}",
        "Cancelled {}.",
        "Waiting jobs do not run, and failed ones are dismissed. A run that is cut off may end in doubt.",
        grave=True,
    ),
    "dismiss": Action(
        repairs.DISMISS,
        "Dismiss {}",
        "Dismissed {}.",
        "They end as cancelled. No retry or replay will send one that was in doubt.",
        grave=True,
    ),
    "ask": Action(
        repairs.ASK, "Ask the lookup about {}", "The lookup will be asked about {}.", "Those that it denies run again."
    ),
    "happened": Action(
        repairs.HAPPENED, "Mark {} as done", "Marked {} as done.", "Done is final. Any that did not happen never will."
    ),
    "not_happened": Action(
        repairs.NOT_HAPPENED, "Run {} again", "Queued {} again.", "Any that did happen will happen twice.", grave=True
    ),
}


def _action(values: QueryParams) -> Action:
    if (name := values.get("action", "")) not in ACTIONS:
        raise InvalidInput(f"action must be one of {', '.join(ACTIONS)}")
    return ACTIONS[name]


def _selection(view: View, values: QueryParams) -> Selection:
    runtime, repair = view.app.registry.runtime, _action(values).repair
    if keys := values.getlist("key"):
        return Selection.of_keys(runtime, repair, list(map(storable, keys)))
    if not (filters := given(values)):
        raise InvalidInput("select some jobs first, or filter them")
    return Selection.matching(runtime, repair, chosen(view, filters, repair.states))


def _ask(view: View, values: QueryParams) -> Response:
    selection = _selection(view, values)
    return view.show(
        "ask_repair.html",
        action=_action(values),
        selection=selection,
        filters=given(values),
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
