"""The list of jobs, the inbox, and one job's record."""

from collections import Counter
from collections.abc import Mapping

from fastapi import APIRouter, Response

from onceper import dev
from onceper.model.job import State
from onceper.model.records import WAYS_OUT
from onceper.ops.browsing import SEARCH_FIELDS
from onceper.web.pages.view import PAGE_SIZE, View, needs_a_person

router = APIRouter()

MAX_NAMES_OFFERED = 500


def filters_in(values: Mapping[str, str]) -> dict[str, str]:
    return {field: values[field] for field in SEARCH_FIELDS if values.get(field, "").strip()}


@router.get("/jobs")
def jobs(view: View) -> Response:
    filters = filters_in(view.request.query_params)
    found = view.ops.search(filters, view.totals, PAGE_SIZE + 1, view.offset)
    names = list(dict.fromkeys(total.name for total in view.totals))
    return view.show(
        "jobs.html",
        jobs=found.jobs,
        filters=filters,
        counts=found.counts,
        present=found.states,
        names=names[:MAX_NAMES_OFFERED],
    )


@router.get("/inbox")
def inbox(view: View) -> Response:
    groups = Counter[tuple[str, str, str]]()
    for total in filter(needs_a_person, view.totals):
        groups[total.state, total.error_class, total.name] += total.jobs
    largest_first = groups.most_common()
    ordered = sorted(largest_first, key=lambda group: group[0][0] != State.UNKNOWN)  # doubt comes before failure
    return view.show("inbox.html", groups=view.paged(ordered))


@router.get("/job")
def job(view: View, key: str, payload: bool = False) -> Response:
    found, records = view.app.jobs.require(key), dev.records(view.app)
    return view.show(
        "job.html",
        job=found,
        error=(found.error or "").removesuffix(WAYS_OUT).strip(),
        payload=payload,
        can_ask=view.ops.has_lookup(found.name),
        records=records.for_key(key) if records is not None else [],
    )
