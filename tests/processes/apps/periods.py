"""Fan-outs half an hour on each side of a period's end, where any other zone names another period."""

from onceper import App, Request, Run
from tests.processes.apps.common import RECEIVER, settings

app = App(**settings())


def send(customer: str, run: Run) -> Request:
    return Request(RECEIVER, json={"tick": run.tick.isoformat(), "start": run.period.start.isoformat()})


def customers():
    return ["ada"]


for name, spec, period in [
    ("sunday", "30 23 * * SUN", "week"),
    ("monday", "30 0 * * MON", "week"),
    ("old_year", "30 23 31 12 *", "year"),
    ("new_year", "30 0 1 1 *", "year"),
    ("new_year_week", "30 0 1 1 *", "week"),
]:
    job = app.delivery(send, name=name, allow_private=True)
    app.fan_out(job, spec, period=period, name=f"list_{name}")(customers)
