"""The login page and the refusals. They stand alone, since no file is served without credentials."""

import base64
import hashlib
from collections.abc import Mapping
from html import escape
from http import HTTPStatus

from starlette.responses import HTMLResponse

_STYLE = """
:root { color-scheme: light dark; }
body { display: grid; place-items: center; min-height: 90vh; margin: 0; font: 14px/1.5 Inter, system-ui, sans-serif;
  background: light-dark(#f6f7f9, #0d0f14); color: light-dark(#171a23, #e7e9ef); }
main > * { display: grid; gap: 14px; width: min(300px, 100vw - 90px); padding: 28px; border-radius: 12px;
  border: 1px solid light-dark(#e3e6ec, #272c39); background: light-dark(#fff, #161922); }
h1 { margin: 0; font-size: 21px; letter-spacing: -.02em; }
p { margin: 0; color: light-dark(#5d6577, #98a0b3); }
[role=alert] { color: light-dark(#b4232f, #f4697a); }
label { display: grid; gap: 4px; font-weight: 500; }
input, button { min-width: 0; padding: 8px 11px; border-radius: 7px; font: inherit; }
input { border: 1px solid light-dark(#cdd2dc, #3a4152); background: none; color: inherit; font-size: 16px; }
button { border: 0; background: #4f46e5; color: #fff; font-weight: 500; cursor: pointer; }
a { color: light-dark(#4f46e5, #a0a5ff); }
:focus-visible { outline: 2px solid light-dark(#4f46e5, #a0a5ff); outline-offset: 2px; }
"""
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · onceper</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<main>{content}</main>
</html>
"""
_LOGIN = """<form method="post">
<h1>onceper</h1>
<p>Enter the dashboard's token, or open the link that the command printed.</p>
<label>Token <input name="token" type="password" autocomplete="current-password" required autofocus></label>
{complaint}<button>Log in</button>
</form>"""
_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
}


def login_page(*, wrong: bool) -> HTMLResponse:
    complaint = '<p role="alert">That is not the token.</p>' if wrong else ""
    return _page(401, "Log in", _LOGIN.format(complaint=complaint), {"WWW-Authenticate": "Bearer"})


def refusal_page(status: int, detail: str, links: Mapping[str, str], headers: Mapping[str, str]) -> HTMLResponse:
    """`links` are the ways back, by their labels."""
    title = HTTPStatus(status).phrase
    ways = "".join(f'<a href="{escape(address)}">{label}</a>' for label, address in links.items())
    sentence = escape(f"{detail[:1].upper()}{detail[1:].rstrip('.')}.")
    return _page(status, title, f"<section><h1>{title}</h1><p>{sentence}</p>{ways}</section>", headers)


def _page(status: int, title: str, content: str, headers: Mapping[str, str]) -> HTMLResponse:
    return HTMLResponse(_PAGE.format(title=title, style=_STYLE, content=content), status, {**headers, **_HEADERS})
