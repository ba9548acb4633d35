"""The dashboard with its JSON API and metrics, and the development toolbar."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from onceper.app import App
from onceper.errors import InvalidInput
from onceper.ops.status import Thresholds
from onceper.support.extras import needs
from onceper.web.access import Access

if TYPE_CHECKING:
    from fastapi import FastAPI

__all__ = ["Access", "dashboard", "toolbar"]


def dashboard(
    app: App,
    *,
    token: str | None = None,
    authorize: Callable[[Any], bool | Access | Awaitable[bool | Access | None] | None] | None = None,
    read_only: bool = False,
    thresholds: Thresholds | None = None,
) -> "FastAPI":
    """An ASGI app to mount under any prefix. A request gets in with the token, or if `authorize` lets it.

    `authorize` takes the Starlette request, may be async, and returns True or an `Access` to let it in.
    """
    if authorize is None and not (token and token.strip()):
        raise InvalidInput("the dashboard shows and changes your jobs, so it needs a token= or an authorize=")
    with needs("web", "the dashboard"):
        from onceper.web.site import site
    return site(app, token and token.strip(), authorize, read_only, thresholds or Thresholds())


def toolbar(host: Any, /, app: App) -> Any:
    """Wrap an ASGI or a WSGI app, so that its HTML pages get the drawer. Outside development it returns `host`."""
    if not isinstance(app, App):
        raise TypeError("toolbar takes your web app first and the onceper App second")
    if not app.dev:
        return host
    with needs("web", "the toolbar"):
        from onceper.web.toolbar_asgi import AsgiToolbar
        from onceper.web.toolbar_panel import Panel
        from onceper.web.toolbar_wsgi import WsgiToolbar
    is_asgi = any(map(inspect.iscoroutinefunction, (host, host.__call__)))
    return (AsgiToolbar if is_asgi else WsgiToolbar)(host, Panel(app))
