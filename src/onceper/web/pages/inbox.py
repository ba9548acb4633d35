"""What needs a person: jobs in doubt, failed jobs, and receivers that rest."""

from collections import Counter

from fastapi import APIRouter, Response

from onceper.ops.inbox import causes
from onceper.ops.trouble import MOST_COUNTED
from onceper.web.pages.view import Form, View

router = APIRouter()

CAUSES = 10  # on a page; each may have several lines
RESTS = 20  # of each name


@router.get("/inbox")
def inbox(view: View) -> Response:
    found, start = causes(view.totals), (view.page - 1) * CAUSES
    rests = view.ops.rests(RESTS + 1) if view.page == 1 else []
    lines = view.ops.inbox(found[start : start + CAUSES])
    # A dead endpoint is one line, so its rest is shown with its jobs if it has any here.
    with_lines = {(line.cause.name, line.subject, line.origin) for line in lines}
    by_target = {(one.name, one.subject, one.origin): one for one in rests}
    return view.show(
        "inbox.html",
        lines=lines,
        has_more=len(found) > start + CAUSES,
        rests_of_lines={target: one for target, one in by_target.items() if target in with_lines},
        rests=[one for target, one in by_target.items() if target not in with_lines],
        with_more_rests=[name for name, count in Counter(one.name for one in rests).items() if count > RESTS],
        most_counted=MOST_COUNTED,
    )


@router.post("/inbox")
def end_rest(view: View, form: Form) -> Response:
    name, subject, origin = form.get("name", ""), form.get("subject"), form.get("origin")
    return view.act(lambda: view.ops.end_rest(name, subject, origin), form.get("back", "inbox"))
