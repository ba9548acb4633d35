"""What came of an action, carried in a cookie to the page that follows it."""

from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from onceper.web.context import root_of

COOKIE = "onceper_notice"
# Quoting triples it, and nginx answers 502 once a response's headers pass 4 KiB.
MAX_BYTES = 600


class Notice(NamedTuple):
    text: str
    is_bad: bool


def redirect(request: Request, to: str, text: str = "", *, is_bad: bool = False, seconds: int = 20) -> Response:
    """Go to a page of the dashboard, which shows the text once. `to` cannot lead elsewhere."""
    response = RedirectResponse(root_of(request) + to.lstrip("/"), 303)
    if text:
        whole = text.encode(errors="replace")
        shown = whole[:MAX_BYTES].decode(errors="ignore") + "…" * (len(whole) > MAX_BYTES)
        value = quote(f"{'bad' if is_bad else 'good'}:{shown}", safe="")
        response.set_cookie(COOKIE, value, max_age=seconds, path=root_of(request), httponly=True)
    return response


def pending(request: Request) -> Notice | None:
    """A live update leaves it for the page that a person opens."""
    tone, _, text = unquote(request.cookies.get(COOKIE, "")).partition(":")
    return Notice(text, tone != "good") if text and "x-onceper-live" not in request.headers else None
