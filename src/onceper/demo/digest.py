"""A weekly digest for every customer. Run as many copies as you like:

    onceper --app digest.py --database jobs.db run

Beside this file, customers.csv has a line for each customer: an id, and the URL that takes its digest.
"""

import csv
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urljoin

import aiohttp

from onceper import App, Period, Request, Run

# The lease, timeout and backoff are short so that the demo is. In production, start from the defaults.
app = App(zone="Europe/Paris", concurrency=50, lease="3s")


@app.service
class Customers:
    def __init__(self) -> None:
        with Path(__file__).with_name("customers.csv").open(newline="", encoding="utf-8-sig") as file:
            self.urls = dict(row for row in csv.reader(file) if row)


@app.delivery(timeout="2s", backoff="0.5s", allow_private="127.0.0.1/32")
async def digest(customer: str, run: Run, customers: Customers) -> Request:
    body = {"customer": customer, "week": str(run.period), "text": f"Your summary of {run.period.previous}"}
    return Request(customers.urls[customer], json=body, headers={"X-Sender-Pid": str(os.getpid())})


@digest.lookup
async def arrived(run: Run, customers: Customers) -> bool | None:
    """After a timeout, a 500 or a crash, the digest may have arrived. Ask, rather than send it again."""
    url = urljoin(customers.urls[str(run.subject)], "/lookup")
    async with aiohttp.request("GET", url, params={"key": run.idempotency_key}) as reply:
        return {200: True, 404: False}.get(reply.status)


@app.fan_out(digest, "0 8 * * MON", period="week")
def every_customer(period: Period, customers: Customers) -> Iterable[str]:
    return customers.urls
