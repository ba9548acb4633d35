"""The list of jobs, and one job's record."""

from collections.abc import Mapping

from fastapi import APIRouter, Response

from onceper import dev
from onceper.errors import InvalidInput
from onceper.model.records import WAYS_OUT
from onceper.ops.browsing import SEARCH_FIELDS, Found
from onceper.support.instants import to_datetime
from onceper.web.pages.view import PAGE_SIZE, View

router = APIRouter()

MAX_NAMES_OFFERED = 500


def filters_in(values: Mapping[str, str]) -> dict[str, str]:
    given = {field: values[field] for field in SEARCH_FIELDS if values.get(field, "").strip()}
    # A subject comes from a link, and may really end in a space.
    return {field: text if field == "subject" else text.strip() for field, text in given.items()}


@router.get("/jobs")
def jobs(view: View) -> Response:
    filters, mistake = filters_in(view.request.query_params), None
    try:
        found = view.ops.search(filters, view.totals, PAGE_SIZE + 1, view.offset)
    except InvalidInput as error:
        found, mistake = Found([], None, set()), str(error)
    names = list(dict.fromkeys(total.name for total in view.totals))
    return view.show(
        "jobs.html",
        jobs=found.jobs,
        waits=view.ops.why_waiting(found.jobs),
        filters=filters,
        mistake=mistake,
        counts=found.counts,
        present=found.states,
        names=names[:MAX_NAMES_OFFERED],
    )


@router.get("/job")
def job(view: View, key: str, payload: bool = False) -> Response:
    found, records = view.app.jobs.require(key), dev.records(view.app)
    runs = records.for_key(key) if records is not None else []
    return view.show(
        "job.html",
        job=found,
        why_waiting=view.ops.why_waiting([found]).get(found.key),
        rule=view.app.rules.get(found.rule_id) if found.rule_id else None,
        error=(found.error or "").removesuffix(WAYS_OUT).strip(),
        payload=payload,
        can_ask=view.ops.has_lookup(found.name),
        records=[run for run in runs if to_datetime(run.created_at) == found.created_at],
    )
