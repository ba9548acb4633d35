"""What needs a person: jobs in doubt, failed jobs, and receivers that rest."""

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
    return view.show(
        "inbox.html",
        lines=view.ops.inbox(found[start : start + CAUSES]),
        has_more=len(found) > start + CAUSES,
        rests=rests,
        most_rests=RESTS,
        most_counted=MOST_COUNTED,
    )


@router.post("/inbox")
def end_rest(view: View, form: Form) -> Response:
    name, subject, origin = form.get("name", ""), form.get("subject"), form.get("origin")
    return view.act(lambda: view.ops.end_rest(name, subject, origin), form.get("back", "inbox"))
