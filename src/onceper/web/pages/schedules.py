"""Crons and rules."""

from fastapi import APIRouter, Response

from onceper.errors import InvalidInput
from onceper.model.rules import RuleState
from onceper.ops.rules import missing
from onceper.web.pages.view import PAGE_SIZE, Form, View

router = APIRouter()

RECENT = 12  # runs in each row of a list
RECENT_OF_ONE_RULE = 20


@router.get("/crons")
def crons(view: View, q: str = "") -> Response:
    text = q.strip().casefold()
    rows = sorted(row for row in view.ops.schedules().values() if text in f"{row.name}\n{row.function}".casefold())
    return view.show("crons.html", crons=view.ops.crons_of(list(view.paged(rows)), RECENT), q=q, total=len(rows))


@router.post("/crons")
def run_cron(view: View, form: Form) -> Response:
    name = form.get("name", "")
    return view.open_run(lambda: view.ops.queue_run(name, view.who.name).key, form.get("back", "crons"))


@router.get("/rules")
def rules(view: View, q: str = "", job: str = "", state: str = "") -> Response:
    found = view.app.rules.list(
        job=job or None, state=state or None, key_prefix=q.strip() or None, limit=PAGE_SIZE + 1, offset=view.offset
    )
    recent = view.ops.recent_jobs_of_rules(found, RECENT)
    return view.show("rules.html", rules=found, recent=recent, q=q, job=job, state=state, states=list(RuleState))


@router.get("/rule")
def rule(view: View, id: str, payload: bool = False) -> Response:
    found = view.app.rules.require(id)
    jobs = view.ops.recent_jobs_of_rules([found], RECENT_OF_ONE_RULE)[found.id]
    return view.show("rule.html", rule=found, jobs=jobs, payload=payload)


@router.get("/rule/delete")
def ask_to_delete(view: View, id: str) -> Response:
    return view.show("ask_delete.html", rule=view.app.rules.require(id), live=False)


@router.post("/rule")
def change_rule(view: View, form: Form) -> Response:
    all_rules, id, back = view.app.rules, form.get("id", ""), form.get("back", "rules")
    match form.get("action"):
        case "run":
            return view.open_run(lambda: all_rules.run_now(id, by=view.who.name).key, back)
        case "pause":
            return view.act(lambda: f"The rule is {all_rules.pause(id).state}.", back)
        case "resume":
            return view.act(lambda: f"The rule is {all_rules.resume(id).state}.", back)
        case "delete":
            return view.act(lambda: "Deleted the rule." if all_rules.delete(id) else missing(id), back)
    raise InvalidInput("action must be one of run, pause, resume, delete")
