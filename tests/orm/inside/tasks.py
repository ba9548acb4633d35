"""Run by `manage.py test` on Django 6, with the queues "default" and "mail", and a backend "again" that retries."""

from datetime import timedelta

from django.db import transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask
from django.test import TransactionTestCase
from django.utils import timezone

from onceper import testing
from onceper.django import app

from .models import Order


@task
def order(total, *, times=1):
    return Order.objects.create(total=total * times).total


@task(queue_name="mail")
async def order_async(total):
    return (await Order.objects.acreate(total=total)).total


@task(takes_context=True)
def flaky(context):
    Order.objects.create(total=context.attempt)
    if context.attempt < 3:
        raise ValueError("not yet")


def totals():
    return sorted(Order.objects.values_list("total", flat=True))


class Tasks(TransactionTestCase):
    def test_tasks_join_the_transaction_run_and_send_their_signals(self):
        heard = []

        def hear(task_result, **_):
            heard.append((task_result.id, task_result.status, task_result.is_finished and task_result.return_value))

        with transaction.atomic():
            order.enqueue(99)
            transaction.set_rollback(True)
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
        first, second = order.enqueue(2, times=3), order_async.enqueue(7)
        testing.wait(app)
        self.assertEqual(totals(), [6, 7])
        for result, name, value in [(first, "tasks.default", 6), (second, "tasks.mail", 7)]:
            self.assertEqual((app.jobs.get(result.id).name, app.jobs.get(result.id).state), (name, "done"))
            steps = [tuple(rest) for id, *rest in heard if id == result.id]
            self.assertEqual(steps, [("READY", False), ("RUNNING", False), ("SUCCESSFUL", value)])

    def test_a_task_is_tried_once_unless_the_options_say_more(self):
        result = flaky.enqueue()
        testing.wait(app)
        self.assertEqual((totals(), app.jobs.get(result.id).state), ([1], "failed"))
        flaky.using(backend="again").enqueue()
        testing.wait(app)
        self.assertEqual(totals(), [1, 1, 2, 3])

    def test_it_defers(self):
        self.assertTrue(default_task_backend.supports_defer and default_task_backend.supports_async_task)
        later = timezone.now() + timedelta(hours=1)
        job = app.jobs.get(order.using(run_after=later).enqueue(1).id)
        testing.wait(app)
        self.assertEqual((totals(), job.run_at), ([], later))

    def test_what_it_does_not_support_is_refused(self):
        self.assertFalse(default_task_backend.supports_priority or default_task_backend.supports_get_result)
        for wrong in ({"priority": 1}, {"queue_name": "typo"}):
            with self.assertRaises(InvalidTask):
                order.using(**wrong)
        with self.assertRaises(TypeError):
            order.enqueue(timezone.now())
        self.assertFalse(app.jobs.counts())
        with self.assertRaises(NotImplementedError):
            order.enqueue(1).refresh()
