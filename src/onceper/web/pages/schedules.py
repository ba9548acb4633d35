"""Crons and rules."""

from collections import defaultdict
from collections.abc import Sequence

from fastapi import APIRouter, Response

from onceper.app import App
from onceper.errors import InvalidInput
from onceper.model import keys
from onceper.model.records import JobRecord, record
from onceper.model.rules import RuleState
from onceper.ops import crons as ops
from onceper.ops.rule_records import Rule
from onceper.ops.rules import missing
from onceper.web.pages.view import PAGE_SIZE, Form, View

router = APIRouter()

RECENT = 12


@router.get("/crons")
def crons(view: View, q: str = "") -> Response:
    registry, text = view.app.registry, q.strip().casefold()
    rows = sorted(row for row in ops.schedules(registry).values() if text in f"{row.name}\n{row.function}".casefold())
    return view.show("crons.html", crons=ops.crons(registry, list(view.paged(rows)), RECENT), q=q, total=len(rows))


@router.post("/crons")
def run_cron(view: View, form: Form) -> Response:
    name = form.get("name", "")
    return view.open_run(lambda: ops.queue_run(view.app.registry, name, view.who.name).key, form.get("back", "crons"))


def _recent(app: App, rules: Sequence[Rule], count: int) -> dict[str | None, list[JobRecord]]:
    found, prefixes = defaultdict(list), [keys.of_rule(rule.job, rule.id) for rule in rules]
    for rows in app.registry.runtime.store.search.newest(prefixes, count).values():
        for row in rows:
            found[row.rule_id].append(record(row))
    return found


@router.get("/rules")
def rules(view: View, q: str = "", job: str = "", state: str = "") -> Response:
    found = view.app.rules.list(
        job=job or None, state=state or None, key_prefix=q.strip() or None, limit=PAGE_SIZE + 1, offset=view.offset
    )
    recent = _recent(view.app, found, RECENT)
    return view.show("rules.html", rules=found, recent=recent, q=q, job=job, state=state, states=list(RuleState))


@router.get("/rule")
def rule(view: View, id: str, payload: bool = False) -> Response:
    found = view.app.rules.get(id) or missing(id)
    return view.show("rule.html", rule=found, jobs=_recent(view.app, [found], 20)[found.id], payload=payload)


@router.get("/rule/delete")
def ask_to_delete(view: View, id: str) -> Response:
    return view.show("ask_delete.html", rule=view.app.rules.get(id) or missing(id), live=False)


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
