"""The weekly digest, for $CUSTOMERS customers. With $CALL_AT, the listing calls the receiver before that one."""

import os

from onceper import App, Request, Run
from tests.processes.apps.common import RECEIVER, ask_receiver, call, settings

app = App(**settings())


@app.delivery(allow_private=True)
def digest(customer: str, run: Run) -> Request:
    return Request(RECEIVER, json={"customer": customer, "week": str(run.period.previous)})


digest.lookup(ask_receiver)


@app.fan_out(digest, "0 8 * * MON", period="week")
def customers():
    call_at = int(os.environ.get("CALL_AT", -1))
    for number in range(int(os.environ["CUSTOMERS"])):
        if number == call_at:
            call("listing")
        yield f"customer-{number}"
