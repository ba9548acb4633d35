"""The search box that every page has."""

from fastapi import APIRouter, Response

from onceper.web.pages.view import View, address

router = APIRouter()

SHOWN = 10  # of the jobs whose keys begin with the text


@router.get("/find")
def find(view: View, q: str = "") -> Response:
    """Go straight to what the text names, if that is one thing."""
    if not (text := q.strip()):
        return view.go("")
    meant = view.ops.meanings(text, view.totals)
    places = [
        ("Subject", meant.subject, address("periods", subject=meant.subject)),
        ("Job", meant.key, address("job", key=meant.key)),
        ("Period", meant.period, address("periods", period=meant.period)),
        ("Jobs named", meant.name, address("jobs", name=meant.name)),
        *((f"Rule of {rule.job}", rule.key or rule.id, address("rule", id=rule.id)) for rule in meant.rules),
    ]
    places = [(what, label, to) for what, label, to in places if label]
    if len(places) == 1:
        return view.go(places[0][2])
    found = view.ops.search_keys(text, view.totals, SHOWN + 1)
    return view.show("find.html", sought=text, places=places, jobs=found[:SHOWN], has_more=len(found) > SHOWN)
