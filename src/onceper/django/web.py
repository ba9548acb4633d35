"""The dashboard as a Django view, under WSGI or ASGI."""

from collections.abc import Callable, MutableMapping
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse
from django.urls import include, re_path
from django.views.decorators.csrf import csrf_exempt

from onceper import web
from onceper.django.project import app
from onceper.ops.status import Thresholds
from onceper.support.threads.green import green_threads
from onceper.web import Access


def superusers(request: HttpRequest) -> Access | None:
    user = getattr(request, "user", None)
    return Access(user.get_username()) if user and user.is_active and getattr(user, "is_superuser", False) else None


def dashboard(
    *,
    authorize: Callable[[HttpRequest], bool | Access | None] = superusers,
    token: str | None = None,
    read_only: bool = False,
    thresholds: Thresholds | None = None,
) -> Any:
    """For `path("jobs/", dashboard())`. `authorize` takes Django's request."""
    site = web.dashboard(
        app, token=token, authorize=lambda asgi: asgi.scope["django.access"], read_only=read_only, thresholds=thresholds
    )

    def view(request: HttpRequest, rest: str = "") -> HttpResponse:
        if library := green_threads():  # Its event loop would make the ORM refuse every other request meanwhile.
            advice = f"The dashboard cannot run under {library}. Serve it with `manage.py onceper web`."
            return HttpResponse(advice, status=501, content_type="text/plain")
        scope = _scope(request, rest) | {"django.access": authorize(request)}
        unread, response = [{"type": "http.request", "body": request.body}], HttpResponse()

        async def receive() -> dict[str, Any]:
            return unread.pop() if unread else {"type": "http.disconnect"}

        async def send(message: MutableMapping[str, Any]) -> None:
            response.status_code = message.get("status", response.status_code)
            for name, value in message.get("headers", ()):
                response[name.decode("latin-1")] = value.decode("latin-1")
            response.write(message.get("body", b""))

        async_to_sync(site.__call__)(scope, receive, send)
        return response

    for alias in connections:  # under ATOMIC_REQUESTS, SQLite's one write lock would be held against the dashboard
        transaction.non_atomic_requests(alias)(view)
    # The dashboard has its own check against forged requests, and its forms carry no token of Django's.
    return include([re_path(r"^(?P<rest>.*)\Z", csrf_exempt(view), name="onceper")])


def _scope(request: HttpRequest, rest: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in request.headers.items() if value} | {"host": request.get_host()}
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(rest).removesuffix("/"),
        "query_string": request.META.get("QUERY_STRING", "").encode(errors="replace"),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
    }
