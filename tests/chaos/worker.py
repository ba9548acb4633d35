"""What `onceper run` loads. Its wall clock is off by the seconds in a file that the faults rewrite."""

import json
import mmap
import os
import time

from tests.chaos.app import Settings, build

with open(os.environ["CHAOS_SKEWS"], "r+b") as file:
    skews = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
seat, true_time = int(os.environ["CHAOS_SEAT"]), time.time
time.time = lambda: true_time() + skews[seat]

app, _ = build(None, Settings(*json.loads(os.environ["CHAOS_APP"])))
