"""All of the scheduling: the digest, who gets it and when, and a report after each week."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.message import EmailMessage

from examples.digest.customers import Customers
from onceper import App, Email, Period, Run, Subject

FILE = "digest.db"
TEAM = "team@example.com"

app = App(os.environ.get("ONCEPER_DATABASE_URL") or FILE, name="digest", zone="UTC")


@dataclass
class Settings:
    site: str  # where the links in a mail lead
    smtp: str


@app.service
def settings() -> Settings:
    return Settings(os.environ["DIGEST_SITE"], os.environ["DIGEST_SMTP"])


@app.service
def customers() -> Customers:
    return Customers(FILE)


# The local mailbox is on loopback, which a delivery may not reach unless it says so.
@app.delivery(allow_private=True)
def digest(id: int, run: Run, customers: Customers, settings: Settings) -> Email | None:
    customer = customers.get(id)
    if not customer.subscribed:  # they left after the last listing
        return None
    page = f"{settings.site}/customers/{customer.token}"
    message = letter(
        customer.email,
        f"Your digest for {run.period.previous}",
        f"It is {run.tick:%A, %H:%M} in {run.period.zone}. Here is your week from {run.period.previous.start:%d %B}.",
        f"Change the day, or unsubscribe: {page}",
    )
    message["List-Unsubscribe"] = f"<{page}/unsubscribe>"
    message["List-Unsubscribe-Post"] = "List-Unsubscribe=One-Click"
    return Email(message, server=settings.smtp)


# A minute lets you watch a change take effect. For many customers, keep the default of an hour.
@app.fan_out(digest, "0 8 * * MON", period="week", local=True, relist="1m")
def subscribers(period: Period, customers: Customers) -> Iterable[Subject]:
    for customer in customers.subscribed():
        yield Subject(customer.id, zone=customer.zone, schedule=customer.schedule)


@digest.after_period
def week_is_over(period: Period, counts: Mapping[str, int]) -> None:
    report.enqueue(Report(str(period), dict(counts)), key=str(period))


@dataclass
class Report:
    week: str
    counts: dict[str, int]


@app.delivery(allow_private=True)
def report(report: Report, settings: Settings) -> Email:
    numbers = ", ".join(f"{count} {state}" for state, count in report.counts.items() if count)
    return Email(letter(TEAM, f"Digests of {report.week}", numbers or "Nobody was due one."), server=settings.smtp)


def letter(to: str, title: str, *paragraphs: str) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "digest@example.com", to, title
    message.set_content("\n\n".join(paragraphs))
    return message
