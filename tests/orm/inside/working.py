"""Run by `manage.py test`, with a test database that a worker can share."""

import asyncio
import io
import json
import threading
import time

from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection, connections, transaction
from django.db.backends.signals import connection_created
from django.test import Client, SimpleTestCase, TransactionTestCase

from onceper import InvalidInput, Run, testing
from onceper.django import app

from .jobs import invoice
from .models import Invoice, Order

together = threading.Barrier(2, timeout=20)


@app.job(attempts=1)
def order(total: int):
    Order.objects.create(total=total)
    if total < 0:
        raise ValueError("after using the ORM")


@app.job(attempts=1)
async def order_async(total: int):
    await Order.objects.acreate(total=total)
    await sync_to_async(together.wait)()  # two runs would never meet in asgiref's one shared thread
    if total < 0:
        raise ValueError("after using the ORM")


@app.job(backoff=0)
def twice(order_id: int, run: Run):
    with transaction.atomic():
        Invoice.objects.create(order_id=order_id)
        order.enqueue(run.attempt)
        run.complete_in(connection)
        if run.attempt == 1:
            raise ValueError("before the commit")
    raise ValueError("after the commit")


@app.job
def outside(run: Run):
    run.complete_in(connection)


def write(label):
    order.enqueue(1, key=label)
    order.enqueue_many([2, 3])
    async_to_sync(order.aenqueue)(4)
    rule = app.rules.create(order, 5, "@yearly", key=label)
    app.rules.run_now(app.rules.pause(rule))
    app.events.publish(label, "50% :done")


class Transactions(TransactionTestCase):
    databases = frozenset(["default", "other"])

    def setUp(self):
        self.assertFalse(app.jobs.counts() or app.rules.list(), "left by another test")

    def test_writes_join_atomic_by_themselves(self):
        with app.events.subscribe() as events:
            with transaction.atomic():
                write("undone")
                transaction.set_rollback(True)
            with transaction.atomic():
                write("kept")
                with self.assertRaises(KeyError), transaction.atomic():
                    write("undone")
                    raise KeyError
                self.assertFalse(app.jobs.counts())
            self.assertEqual(events.get(20), ("kept", "50% :done"))
        self.assertEqual([(rule.key, rule.zone) for rule in app.rules.list()], [("kept", "Europe/Paris")])
        testing.wait(app)
        self.assertEqual(sorted(Order.objects.values_list("total", flat=True)), [1, 2, 3, 4, 5])

    def test_outside_atomic_each_write_commits(self):
        write("kept")
        asyncio.run(order.aenqueue(6))
        self.assertEqual(app.jobs.counts(), {"queued": 6})

    def test_a_transaction_on_another_database_is_not_ours(self):
        with self.assertRaisesRegex(InvalidInput, "the jobs live in"):
            order.enqueue(1, connection=connections["other"])
        with transaction.atomic("other"):
            order.enqueue(1)
            transaction.set_rollback(True, "other")
        self.assertEqual(app.jobs.counts(), {"queued": 1})

    def test_an_effect_and_its_completion_commit_together(self):
        key, wrong = twice.enqueue(Order.objects.create(total=0).pk).key, outside.enqueue(None).key
        testing.wait(app)
        self.assertEqual((app.jobs.get(key).state, Invoice.objects.count()), ("done", 1))
        self.assertEqual(sorted(Order.objects.values_list("total", flat=True)), [0, 2])
        self.assertEqual(app.jobs.get(wrong).state, "failed")
        self.assertIn("transaction.atomic()", app.jobs.get(wrong).error)

    def test_handlers_leave_no_connection_open(self):
        opened = []  # held here, so that no garbage collection closes them for us

        def note(connection, **_):
            opened.append(connection)

        order.enqueue_many([1, -1, 2, -2])
        order_async.enqueue_many([3, -3])
        connection.ensure_connection()
        connection_created.connect(note)
        testing.wait(app)
        self.assertEqual(app.jobs.counts(name=order), {"done": 2, "failed": 2})
        self.assertEqual(app.jobs.counts(name=order_async), {"done": 1, "failed": 1})
        self.assertGreaterEqual(len(opened), 6)
        give_up = time.monotonic() + 20
        while any(one.connection for one in opened):
            self.assertLess(time.monotonic(), give_up)
            time.sleep(0.01)

    def test_call_command_gives_the_output_and_the_status(self):
        key, out = invoice.enqueue(1).key, io.StringIO()
        call_command("onceper", "show", key, "--json", stdout=out)
        self.assertEqual(json.loads(out.getvalue())["key"], key)
        with self.assertRaises(CommandError) as raised:
            call_command("onceper", "show", "nothing", stderr=out)
        self.assertEqual(raised.exception.returncode, 1)

    def test_the_dashboard_is_for_superusers(self):
        key, client = invoice.enqueue(1, key="é/1").key, Client(enforce_csrf_checks=True)
        self.assertEqual(client.get("/jobs/").status_code, 403)
        client.force_login(User.objects.create(username="clerk", is_staff=True))
        self.assertEqual(client.get("/jobs/").status_code, 403)
        client.force_login(User.objects.create(username="ada", is_superuser=True))
        self.assertContains(client.get("/jobs/"), 'href="/jobs/')
        self.assertContains(client.get("/jobs/jobs?name=invoice"), key)
        cancel = {"path": "/jobs/api/jobs/cancel", "data": {"key": key}, "content_type": "application/json"}
        self.assertEqual(client.post(**cancel, headers={"Sec-Fetch-Site": "cross-site"}).status_code, 403)
        answer = client.post(**cancel)
        self.assertEqual(answer.status_code, 200, answer.content)
        self.assertEqual((app.jobs.get(key).state, app.jobs.get(key).history[-1].by), ("cancelled", "ada"))


class WithoutTheDatabase(SimpleTestCase):
    def test_enqueueing_is_refused_as_a_query_is(self):
        with self.assertRaisesRegex(AssertionError, "not allowed in SimpleTestCase"):
            order.enqueue(1)
