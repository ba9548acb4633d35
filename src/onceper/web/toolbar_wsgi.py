"""The toolbar around a WSGI host."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from onceper.web.toolbar_page import Headers, Page
from onceper.web.toolbar_panel import PREFIX, Panel, Visit


class WsgiToolbar:
    def __init__(self, host: WSGIApplication, panel: Panel) -> None:
        self._host = host
        self._panel = panel

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not (visit := _visit(environ)).is_local or visit.method == "HEAD":
            return self._host(environ, start_response)
        if not visit.path.startswith(PREFIX):
            return _Response(start_response, visit.script_tag).of(self._host, environ)
        reply = self._panel.answer(visit)
        headers, body = reply.encoded()
        start_response(f"{reply.status} {HTTPStatus(reply.status).phrase}", headers)
        return [body]


class _Response:
    def __init__(self, start_response: StartResponse, tag: bytes) -> None:
        self._start_response = start_response
        self._tag = tag
        self._held: tuple[str, Page] | None = None
        self._write: Callable[[bytes], object] | None = None  # once the server has the headers
        self._body: Iterable[bytes] = ()

    def of(self, host: WSGIApplication, environ: WSGIEnvironment) -> Iterable[bytes]:
        self._body = host(environ, self._start)
        return self._body if self._write else self

    def _start(self, status: str, headers: Headers, exc_info: Any = None, /) -> Callable[[bytes], object]:
        page = Page(int(status[:3]), headers)
        self._held = (status, page) if page.is_html and not self._write else None
        if not self._held:
            self._write = self._start_response(status, headers, exc_info)
        return self._written

    def _written(self, chunk: bytes) -> None:
        """A host that calls `write` is streaming."""
        if self._held:
            (status, page), self._held = self._held, None
            self._write, chunk = self._start_response(status, page.headers), bytes(page.body) + chunk
        assert self._write
        self._write(chunk)

    def __iter__(self) -> Iterator[bytes]:
        # Django's responses say whether they stream, and have no length unless a middleware adds it.
        ended = isinstance(self._body, list | tuple) or getattr(self._body, "streaming", None) is False
        for chunk in itertools.chain([b"".join(self._body)] if ended else self._body, [b""]):
            if self._held:
                status, page = self._held
                if page.take(chunk) and not ended:
                    continue
                headers, chunk = page.release(self._tag, ended=ended)
                self._held, self._write = None, self._start_response(status, headers)
            if chunk:
                yield chunk

    def close(self) -> None:
        if close := getattr(self._body, "close", None):
            close()


def _visit(environ: WSGIEnvironment) -> Visit:
    headers = {key[5:].lower().replace("_", "-"): value for key, value in environ.items() if key.startswith("HTTP_")}
    root = environ.get("SCRIPT_NAME", "").encode("latin-1").decode(errors="replace")
    path, query, client = (environ.get(key) or "" for key in ("PATH_INFO", "QUERY_STRING", "REMOTE_ADDR"))
    return Visit(environ["REQUEST_METHOD"], root, path, query, client, headers)
