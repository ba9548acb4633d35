"""The workers, their leader, and the pauses that they obey."""

from fastapi import APIRouter, Response

from onceper.web.pages.view import PAGE_SIZE, Form, View, address

router = APIRouter()

_TYPED = ("name", "subject", "activity")


@router.get("/workers")
def workers(view: View) -> Response:
    found = sorted(view.ops.live_workers(), key=lambda worker: not worker.leader)
    return view.show(
        "workers.html",
        workers=view.paged(found),
        total=len(found),
        subject_pauses=view.ops.newest_subject_pauses(PAGE_SIZE + 1),
        typed={field: view.request.query_params.get(field, "") for field in _TYPED},
    )


def _pause_in(form: Form) -> tuple[str | None, bool | None, bool | None]:
    """The name, and whether it is only scheduling or only working that the form means."""
    activity = form.get("activity")
    return form.get("name") or None, activity == "scheduling" or None, activity == "working" or None


@router.post("/pause")
def pause(view: View, form: Form) -> Response:
    (name, scheduling, working), subject = _pause_in(form), form.get("subject") or None
    back = if_refused = form.get("back", "workers")
    if "typed" in form:
        name, subject = name and name.strip(), subject and subject.strip()
        if_refused = address("workers", **{field: form.get(field) for field in _TYPED})
    return view.ask(
        lambda: view.go(back, view.ops.pause(name, scheduling, working, view.who.name, subject)), if_refused
    )


@router.post("/resume")
def resume(view: View, form: Form) -> Response:
    return view.act(lambda: view.ops.resume(*_pause_in(form), form.get("subject") or None), form.get("back", "workers"))
