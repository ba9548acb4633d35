"""The workers, their leader, and the pauses that they obey."""

from fastapi import APIRouter, Response

from onceper.web.pages.view import Form, View

router = APIRouter()


@router.get("/workers")
def workers(view: View) -> Response:
    found = sorted(view.ops.live_workers(), key=lambda worker: not worker.leader)
    return view.show("workers.html", workers=view.paged(found), total=len(found))


def _pause_in(form: Form) -> tuple[str | None, bool | None, bool | None]:
    """The name, and whether it is only scheduling or only working that the form means."""
    activity = form.get("activity")
    return form.get("name") or None, activity == "scheduling" or None, activity == "working" or None


@router.post("/pause")
def pause(view: View, form: Form) -> Response:
    name, scheduling, working = _pause_in(form)

    def action() -> str:
        view.app.pause(name, scheduling=scheduling, working=working, by=view.who.name)
        return f"Paused {name or 'everything'}."

    return view.act(action, form.get("back", "workers"))


@router.post("/resume")
def resume(view: View, form: Form) -> Response:
    name, scheduling, working = _pause_in(form)

    def action() -> str:
        view.app.resume(name, scheduling=scheduling, working=working)
        return f"Resumed {name or 'everything'}."

    return view.act(action, form.get("back", "workers"))
