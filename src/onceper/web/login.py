"""The page that asks for the token. It stands alone, since no file is served without credentials."""

from starlette.responses import HTMLResponse


def login_page(*, wrong: bool) -> HTMLResponse:
    form = '<form method="post"><label>Token <input name="token" type="password"></label><button>Log in</button></form>'
    return HTMLResponse(form + "That is not the token." * wrong, 401, {"WWW-Authenticate": "Bearer"})
