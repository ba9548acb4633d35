"""The pages: signing up, and each customer's own page, which the links in their mails lead to."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.templating import Jinja2Templates

from examples.digest.customers import DAYS, Customer, Customers
from examples.digest.jobs import app, digest

api = FastAPI(lifespan=app.lifespan, openapi_url=None)
templates = Jinja2Templates(Path(__file__).parent / "templates")


async def read_form(request: Request) -> dict[str, str]:
    return {name: value.strip() for name, value in parse_qsl((await request.body()).decode(errors="replace"))}


def find_customer(token: str) -> Customer:
    if not (customer := app.resolve(Customers).with_token(token)):
        raise HTTPException(404, "This link leads to no customer.")
    return customer


Form = Annotated[dict[str, str], Depends(read_form)]
Visitor = Annotated[Customer, Depends(find_customer)]


@api.get("/")
def home(request: Request, saved: bool = False) -> Response:
    return show(request, {"zone": "Europe/Paris", "day": "Monday", "at": "08:00"}, saved=saved)


@api.post("/")
def sign_up(request: Request, form: Form) -> Response:
    return save(request, form, lambda *choice: app.resolve(Customers).sign_up(form.get("email", ""), *choice))


# A GET changes nothing, since mail scanners open every link.
@api.get("/customers/{token}")
@api.get("/customers/{token}/unsubscribe")
def own_page(request: Request, customer: Visitor, saved: bool = False) -> Response:
    return show(request, customer._asdict(), customer, saved=saved)


@api.post("/customers/{token}")
def choose(request: Request, customer: Visitor, form: Form) -> Response:
    return save(request, form, lambda *choice: app.resolve(Customers).choose(customer.id, *choice), customer)


@api.post("/customers/{token}/unsubscribe")
def unsubscribe(request: Request, customer: Visitor) -> Response:
    """A mail program's own button posts here too, and RFC 8058 forbids answering it with a redirect."""
    app.resolve(Customers).unsubscribe(customer.id)
    return own_page(request, find_customer(customer.token))


def save(
    request: Request, form: dict[str, str], write: Callable[[str, str, str], None], customer: Customer | None = None
) -> Response:
    try:
        write(form.get("zone", ""), form.get("day", ""), form.get("at", ""))
    except ValueError as error:
        return show(request, form, customer, error=str(error))
    return RedirectResponse(f"{request.url.path}?saved=true", 303)


def show(
    request: Request, form: dict[str, str], customer: Customer | None = None, *, saved: bool = False, error: str = ""
) -> Response:
    jobs = app.jobs.list(name=digest, subject=customer.id, limit=5) if customer else []
    values = {"form": form, "customer": customer, "jobs": jobs, "days": DAYS, "saved": saved, "error": error}
    return templates.TemplateResponse(request, "form.html", values, 422 if error else 200)
