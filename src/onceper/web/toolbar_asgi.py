"""The toolbar around an ASGI host."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from onceper.support.threads import twin
from onceper.web.toolbar_page import Headers, Page
from onceper.web.toolbar_panel import PREFIX, Panel, Visit

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send


class AsgiToolbar:
    def __init__(self, host: "ASGIApp", panel: Panel) -> None:
        self._host = host
        self._panel = panel

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http" or not (visit := _visit(scope)).is_local or visit.method == "HEAD":
            return await self._host(scope, receive, send)
        if not visit.path.startswith(PREFIX):
            return await self._host(scope, receive, _adding(visit.script_tag, send))
        reply = await twin(Panel.answer)(self._panel, visit)
        headers, body = reply.encoded()
        await send({"type": "http.response.start", "status": reply.status, "headers": _encoded(headers)})
        return await send({"type": "http.response.body", "body": body})


def _adding(tag: bytes, send: "Send") -> "Send":
    held: tuple[Message, Page] | None = None

    async def sending(message: "Message") -> None:
        nonlocal held
        if message["type"] == "http.response.start":
            message = {**message, "headers": list(message.get("headers", ()))}
            if (page := Page(message["status"], _decoded(message["headers"]))).is_html:
                held = message, page
                return
        elif held:
            start, page = held
            if message["type"] == "http.response.body":
                more = message.get("more_body", False)
                if page.take(message.get("body", b"")) and more:
                    return
                headers, body = page.release(tag, ended=not more)
                start, message = {**start, "headers": _encoded(headers)}, {**message, "body": body}
            held = None
            await send(start)
        await send(message)

    return sending


def _visit(scope: "Scope") -> Visit:
    root, client = scope.get("root_path", ""), scope.get("client") or [None]
    address = client[0] or ""  # Behind a proxy on the same host, older versions of uvicorn give None.
    headers = {name.lower(): value for name, value in _decoded(scope["headers"])}
    query = scope.get("query_string", b"").decode("latin-1")
    return Visit(scope["method"], root, scope["path"].removeprefix(root.rstrip("/")), query, address, headers)


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
