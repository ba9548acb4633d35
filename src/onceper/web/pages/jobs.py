"""The list of jobs, the inbox, and one job's record."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from fastapi import APIRouter, Response

from onceper import dev
from onceper.model.job import State
from onceper.model.records import WAYS_OUT, record
from onceper.ops.jobs import to_filter
from onceper.store.search import Filter
from onceper.support.redact import storable
from onceper.web.pages.view import PAGE_SIZE, View, needs_a_person

router = APIRouter()

FIELDS = ("q", "name", "state", "period", "error_class")


def given(values: Mapping[str, str]) -> dict[str, str]:
    return {field: values[field] for field in FIELDS if values.get(field, "").strip()}


def chosen(view: View, filters: Mapping[str, str], states: tuple[State, ...] = tuple(State)) -> Filter:
    """`q` is how a key begins, with or without its name."""
    get, text = filters.get, storable(filters.get("q", "").strip())
    where = to_filter(
        {"name": get("name"), "state": get("state"), "period": get("period"), "error_class": get("error_class")}, states
    )
    name, _, rest = text.partition(":")
    if any(total.name == name for total in view.totals):
        return replace(where, key_prefix=f"{name}:{rest}")
    return replace(where, key_part=text or None)


@router.get("/jobs")
def jobs(view: View) -> Response:
    filters = given(view.request.query_params)
    where, counts = chosen(view, filters), Counter[str]()
    rows = view.app.registry.runtime.store.search.rows(where, PAGE_SIZE + 1, view.offset)
    any_state = replace(where, states=tuple(State))
    for total in view.totals:
        if any_state.admits(total) and where.name in (None, total.name):
            counts[total.state] += total.jobs
    return view.show(
        "jobs.html",
        jobs=list(map(record, rows)),
        filters=filters,
        counts=None if "q" in filters else counts,  # the totals know nothing of keys
        present={row.state for row in rows} if "q" in filters else {state for state in where.states if counts[state]},
        names=list(dict.fromkeys(total.name for total in view.totals))[:500],
    )


@router.get("/inbox")
def inbox(view: View) -> Response:
    groups = Counter[tuple[str, str, str]]()
    for total in filter(needs_a_person, view.totals):
        groups[total.state, total.error_class, total.name] += total.jobs
    ordered = sorted(groups.items(), key=lambda group: (group[0][0] != State.UNKNOWN, -group[1]))
    return view.show("inbox.html", groups=view.paged(ordered))


@router.get("/job")
def job(view: View, key: str, payload: bool = False) -> Response:
    found, records = view.app.jobs.require(key), dev.records(view.app)
    return view.show(
        "job.html",
        job=found,
        error=(found.error or "").removesuffix(WAYS_OUT).strip(),
        payload=payload,
        can_ask=bool((handler := view.app.registry.build().handlers.get(found.name)) and handler.lookup),
        records=records.for_key(key) if records is not None else [],
    )
