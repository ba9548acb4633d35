"""Crons and rules."""

from fastapi import APIRouter, Response

from onceper.errors import InvalidInput
from onceper.model.rules import RuleState
from onceper.ops.rule_records import Rule
from onceper.ops.rules import missing
from onceper.web.pages.view import PAGE_SIZE, Form, View, way_back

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
    q, job = q.strip(), job.strip()
    found = view.app.rules.list(
        job=job or None, state=state or None, key_prefix=q or None, limit=PAGE_SIZE + 1, offset=view.offset
    )
    if q and not found and (with_that_id := view.app.rules.get(q)):
        found = [with_that_id]
    recent = view.ops.recent_jobs_of_rules(found, RECENT)
    return view.show("rules.html", rules=found, recent=recent, q=q, job=job, state=state, states=list(RuleState))


@router.get("/rule")
def rule(view: View, id: str, payload: bool = False) -> Response:
    found = view.app.rules.require(id)
    jobs = view.ops.recent_jobs_of_rules([found], RECENT_OF_ONE_RULE)[found.id]
    return view.show("rule.html", rule=found, jobs=jobs, payload=payload)


@router.get("/rule/delete")
def ask_to_delete(view: View, id: str) -> Response:
    back = way_back(view.request.query_params, "rules")
    after = "rules" if back.startswith("rule?") else back  # the rule's own page goes with it

    def question() -> Response:
        return view.show("ask_delete.html", rule=view.app.rules.require(id), back=back, after=after, live=False)

    return view.ask(question, after)


@router.post("/rule")
def change_rule(view: View, form: Form) -> Response:
    all_rules, id, back = view.app.rules, form.get("id", ""), form.get("back", "rules")

    def delete() -> str:
        rule = all_rules.require(id)
        return f"Deleted {_named(rule)}." if all_rules.delete(id) else missing(id)

    match form.get("action"):
        case "run":
            return view.open_run(lambda: all_rules.run_now(id, by=view.who.name).key, back)
        case "pause":
            return view.act(lambda: _standing(all_rules.pause(id)), back)
        case "resume":
            return view.act(lambda: _standing(all_rules.resume(id)), back)
        case "delete":
            return view.act(delete, back)
    raise InvalidInput("action must be one of run, pause, resume, delete")


def _named(rule: Rule) -> str:
    return f"the rule {rule.key or rule.id} of {rule.job}"


def _standing(rule: Rule) -> str:
    held = ", but a pause of its job or of everything holds it" if rule.held else ""
    return f"Now {_named(rule)} is {rule.state}{held}."
