"""The first deployment, by the last release. Its clock stands still, so what is owed does not depend on its speed."""

import json
import os
import sys

from onceper.testing import Clock
from tests.chaos.app import REQUESTS, Settings, build

began, every, orders = sys.argv[1:]
app, jobs = build(None, Settings(*json.loads(os.environ["CHAOS_APP"])), Clock(began))
with app:
    for kind in REQUESTS * 10:
        app.rules.create(jobs[kind], "rule", f"@every {every}s", catch_up="all", attempts=15)
for kind in REQUESTS:
    jobs[kind].enqueue_many((f"early-{number}" for number in range(int(orders))), key=str)
