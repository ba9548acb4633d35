"""What the apps share: their settings, their clock, and their line to the receiver."""

import os
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

from onceper import Run
from onceper.engine.clock import Clock

RECEIVER = os.environ["RECEIVER"]


class ShiftedClock(Clock):
    """Runs at real speed, ahead of the host by the seconds in a file, which a test rewrites to move every replica."""

    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def time(self):
        return round(time.time() + float(self.file.read_text()), 6)

    def steady_for(self):
        """When the test moves it, that time has passed."""
        return float("inf")

    def follow(self, server_time, max_age=0):
        pass


def settings():
    clock = ShiftedClock(os.environ["SHIFT"]) if "SHIFT" in os.environ else None
    return {"zone": "Europe/Paris", "lease": float(os.environ["LEASE"]), "clock": clock}


def call(key, method="POST", path="/"):
    """Have an effect at the receiver, and return its status. The receiver holds a handler still by not answering."""
    with closing(HTTPConnection(urlsplit(RECEIVER).netloc)) as connection:
        connection.request(method, path, headers={"Idempotency-Key": key})
        return connection.getresponse().status


def ask_receiver(run: Run) -> bool:
    return call("", "GET", f"/lookup?key={quote(run.idempotency_key)}") == 200
