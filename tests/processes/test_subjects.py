"""Order and limits for each subject, as a receiver sees them, with three workers."""

import itertools
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from onceper import App
from onceper.testing import Receiver, Reply
from tests.support import connect, sql, until

APP = """
    import os
    from urllib.error import HTTPError
    from urllib.parse import quote
    from urllib.request import urlopen
    from onceper import App, Request, Run

    app, url = App(lease="2s"), os.environ["RECEIVER"]

    def send(event: tuple[str, int]) -> Request:
        return Request(url, json=event)

    options = {"subject": lambda event: event[0], "allow_private": True}
    ordered = app.delivery(send, name="ordered", ordered=True, backoff=0.05, timeout="2s", settle=0.2, **options)
    app.delivery(send, name="few", subject_concurrency=2, **options)
    app.delivery(send, name="slow", subject_rate="10/s", **options)

    @ordered.lookup
    def arrived(run: Run) -> bool:
        try:
            urlopen(f"{url}/lookup?key={quote(run.idempotency_key, safe='')}").close()
        except HTTPError:
            return False
        return True
"""
CUSTOMERS = ["ada", "bo", "cy", "di"]


def three_workers(project, database, receiver):
    project.write(APP)
    project.env |= {"ONCEPER_DATABASE_URL": database, "RECEIVER": receiver.url}
    return {worker.pid: worker for worker in (project.worker() for _ in range(3))}


def enqueuer(database, name):
    def declared(event: tuple[str, int]): ...

    return App(database).job(declared, name=name)


def test_each_subjects_events_arrive_in_order_and_once_through_refusals_and_a_kill(project, database):
    chance, accepted, held = random.Random(1), defaultdict(list), threading.Event()

    def answer(request):
        customer, number = request.json
        if request.json != ["ada", 10] and chance.random() < 0.2:
            return 429
        accepted[customer].append(number)
        return Reply(hold=held) if request.json == ["ada", 10] else 200

    def enqueue(customer):
        with closing(connect(database)) as connection:
            for number in range(30):
                job.enqueue((customer, number), key=f"{customer}-{number}", subject=customer, connection=connection)
                if number % 3 == 2:
                    connection.commit()

    with Receiver(script=answer) as receiver:
        workers, job = three_workers(project, database, receiver), enqueuer(database, "ordered")
        with ThreadPoolExecutor() as pool:
            list(pool.map(enqueue, CUSTOMERS))
        until(lambda: 10 in accepted["ada"])
        holder = "SELECT pid FROM onceper_workers w JOIN onceper_jobs j ON j.worker = w.id WHERE key = 'ordered:ada-10'"
        workers[sql(database, holder)[0][0]].kill()
        until(lambda: App(database).jobs.counts() == {"done": 120}, 90)
    assert accepted == {customer: list(range(30)) for customer in CUSTOMERS}


def test_a_subjects_concurrency_and_rate_hold_across_workers(project, database):
    arrivals = defaultdict(list)

    def answer(request):
        arrivals[request.key.partition(":")[0], request.json[0]].append(time.monotonic())
        return Reply(delay=0.1)

    with Receiver(script=answer) as receiver:
        three_workers(project, database, receiver)
        began = time.monotonic()
        for name in ("few", "slow"):
            events = itertools.product(CUSTOMERS, range(20))
            enqueuer(database, name).enqueue_many(events, subject=lambda event: event[0])
        receiver.wait_for(160, 60)
    for customer in CUSTOMERS:
        few, slow = arrivals["few", customer], arrivals["slow", customer]
        assert all(third - first >= 0.1 for first, third in zip(few, few[2:], strict=False))
        assert all(at - began >= number / 10 for number, at in enumerate(slow))
