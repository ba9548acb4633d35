"""What all pages share: templates, addresses under the mount's prefix, paging, and the notice after an action."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import jinja2
from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse
from starlette.datastructures import QueryParams

from onceper.errors import OnceperError
from onceper.model.job import State, Total
from onceper.model.records import WAYS_OUT
from onceper.ops.door import Ops
from onceper.ops.inbox import causes
from onceper.ops.periods import days_of
from onceper.ops.status import age, plural
from onceper.web import notices
from onceper.web.context import TheApp, Who, root_of, route_path
from onceper.web.pages import assets

T = TypeVar("T")

PAGE_SIZE = 50
STATES = {state.value: state.value for state in State} | {"queued": "waiting", "unknown": "in doubt"}


def took(length: float) -> str:
    if length < 1:
        return f"{length * 1000:.0f}ms"
    return f"{length:.3g}s" if length < 60 else age(length)


def _relative(moment: datetime, now: datetime) -> str:
    ahead = (moment - now).total_seconds()
    if abs(ahead) < 1:
        return "now"
    length = age(abs(ahead) // 60 * 60 if abs(ahead) > 600 else abs(ahead))
    return f"in {length}" if ahead > 0 else f"{length} ago"


def _local(moment: datetime, zone: str) -> str:
    with suppress(KeyError, ValueError, OSError):  # the zone of the replica that stored it may be unknown here
        moment = moment.astimezone(ZoneInfo(zone))
    return f"{moment:%a %d %b %H:%M %Z}"


def _dates(label: str) -> str:
    first, last = days_of(label)
    if first == last:
        return f"{first:%a} {first.day} {first:%b %Y}"
    return f"{first.day} {first:%b}{f' {first.year}' * (first.year != last.year)} to {last.day} {last:%b %Y}"


def _indented(payload: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(payload), indent=2, ensure_ascii=False)
    return payload


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("onceper.web"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"STATES": STATES, "PAGE_SIZE": PAGE_SIZE, "ASSETS": assets.VERSION, "nonce": secrets.token_hex}
_templates.globals |= {"WAYS_OUT": WAYS_OUT}
_templates.filters |= {"n": "{:,}".format, "plural": plural, "took": took}
_templates.filters |= {"relative": _relative, "local": _local, "indented": _indented, "dates": _dates}


def address(path: str = "", /, **query: object) -> str:
    """Of a page, from the dashboard's root."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def _url(request: Request, path: str = "", /, **query: object) -> str:
    return root_of(request) + address(path, **query)


def render(request: Request, template: str, status: int, /, **values: Any) -> Response:
    scope, url, query = request.scope, partial(_url, request), dict(request.query_params)
    path, notice = route_path(request).strip("/"), notices.pending(request)
    html = _templates.get_template(template).render(
        url=url,
        here=address(path, **query),
        varied=lambda **changes: url(path, **query | {"page": None} | changes),
        may_act=not scope["onceper.access"].read_only,
        may_log_out=scope["onceper.has_cookie"],
        notice=notice,
        **values,
    )
    response = HTMLResponse(html.encode(errors="backslashreplace"), status)
    if notice:
        response.delete_cookie(notices.COOKIE, path=url())
    return response


def way_back(values: Mapping[str, str], default: str) -> str:
    """The page that a question was asked from, as an address that cannot lead off the dashboard."""
    return quote(values.get("back", default).lstrip("/"), safe="/?=&+%")


@dataclass
class _View:
    request: Request
    app: TheApp
    who: Who
    page: Annotated[int, Query(ge=1, le=2000)] = 1

    @property
    def ops(self) -> Ops:
        return self.app.ops

    @cached_property
    def totals(self) -> list[Total]:
        return self.ops.totals()

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_SIZE

    def paged(self, items: Sequence[T]) -> Sequence[T]:
        """This page's items, and one more if another page follows."""
        return items[self.offset : self.offset + PAGE_SIZE + 1]

    def show(self, template: str, **values: Any) -> Response:
        shared = {
            "now": datetime.fromtimestamp(self.ops.now(), ZoneInfo("UTC")),
            "page": self.page,
            "pauses": self.ops.pauses(),
            "inbox": sum(cause.jobs for cause in causes(self.totals)),
            "live": True,
        }
        return render(self.request, template, 200, **shared | values)

    def ask(self, question: Callable[[], Response], back: str) -> Response:
        """Show a question, or go back with the reason that it cannot be asked."""
        try:
            return question()
        except OnceperError as error:
            return self.go(back, str(error), is_bad=True)

    def act(self, action: Callable[[], str], back: str) -> Response:
        """Do it, and go back with what it says or why it was refused."""
        return self.ask(lambda: self.go(back, action()), back)

    def open_run(self, start: Callable[[], str], back: str) -> Response:
        """Start a run and open its record, which says what it waits for."""
        return self.ask(lambda: self.go(address("job", key=(key := start())), f"Queued {key}."), back)

    def go(self, to: str, notice: str = "", *, is_bad: bool = False) -> Response:
        return notices.redirect(self.request, to, notice, is_bad=is_bad)


async def _form(request: Request) -> QueryParams:
    return QueryParams(await request.body())


View = Annotated[_View, Depends(_View)]
Form = Annotated[QueryParams, Depends(_form)]
