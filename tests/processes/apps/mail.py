"""An e-mail to the address that is its payload. It is large enough to be interrupted in mid-body."""

import os

from onceper import App, Email
from tests.processes.apps.common import settings
from tests.smtp import LARGE, letter

app = App(**settings())


@app.delivery(allow_private=True, attempts=3, backoff=0.05)
def mail(to: str) -> Email:
    return Email(letter(to, LARGE if to.startswith("body") else "Hello"), server=os.environ["SMTP"])
