"""Run by `manage.py test` on Django 6, with the backends that test_django_tasks.py sets."""

from datetime import timedelta

from asgiref.sync import async_to_sync
from django.db import transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TransactionTestCase
from django.utils import timezone

from onceper import JobFailed, testing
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


@task
def unkept():
    return Order.objects.create(total=1)


@task
async def unkept_async():
    return object()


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

    def test_what_django_rules_out_is_refused(self):
        for wrong in ({"priority": 101}, {"queue_name": "typo"}):
            with self.assertRaises(InvalidTask):
                order.using(**wrong)
        with self.assertRaises(TypeError):
            order.enqueue(timezone.now())
        self.assertFalse(app.jobs.counts())

    def test_a_higher_priority_runs_first(self):
        self.assertTrue(default_task_backend.supports_priority)
        for priority in (0, -100, 100, 5.0):
            order.using(backend="in_single_file_with_a_long_alias", priority=priority).enqueue(int(priority) + 100)
        testing.wait(app)
        self.assertEqual(list(Order.objects.order_by("id").values_list("total", flat=True)), [200, 105, 100, 0])

    def test_a_result_reads_back_as_it_was_enqueued_even_before_the_commit(self):
        self.assertTrue(default_task_backend.supports_get_result)
        for backend in ("default", "in_single_file_with_a_long_alias"):
            with transaction.atomic():
                task = order.using(backend=backend, priority=3, run_after=timezone.now())
                result = task.enqueue(2, times=3)
                self.assertEqual(task.get_result(result.id), result)
            self.assertLess(len(result.id), 64)
            self.assertEqual(async_to_sync(task.aget_result)(result.id), result)
            testing.wait(app)
            result.refresh()
            self.assertEqual((result.status, result.return_value, result.attempts), ("SUCCESSFUL", 6, 1))
            self.assertTrue(result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at)

    def test_an_id_finds_only_its_own_task(self):
        elsewhere = order.using(backend="again").enqueue(1)
        for id in ("123", 123, "", "a\0", elsewhere.id):
            with self.assertRaises(TaskResultDoesNotExist):
                order.get_result(id)
        with self.assertRaises(TaskResultMismatch):
            flaky.get_result(order.enqueue(1).id)

    def test_a_result_has_each_error_with_its_class_and_traceback(self):
        failed, third_time = flaky.enqueue(), flaky.using(backend="again").enqueue()
        with self.assertLogs("django.tasks", "ERROR"):
            testing.wait(app)
        for result, status, attempts, errors in [(failed, "FAILED", 1, 1), (third_time, "SUCCESSFUL", 3, 2)]:
            result.refresh()
            self.assertEqual((result.status, result.attempts), (status, attempts))
            self.assertEqual([error.exception_class for error in result.errors], [ValueError] * errors)
            self.assertTrue(result.errors[0].traceback.endswith('raise ValueError("not yet")\nValueError: not yet\n'))

    def test_a_value_that_is_not_json_fails_the_result_and_never_repeats_the_work(self):
        results = [task.using(backend="again").enqueue() for task in (unkept, unkept_async)]
        testing.wait(app)
        for result in results:
            result.refresh()
            self.assertEqual((result.status, result.errors[0].exception_class), ("FAILED", TypeError))
            self.assertEqual((result.attempts, app.jobs.get(result.id).state), (1, "done"))

    def test_a_cancelled_task_has_failed_and_says_how(self):
        result = order.enqueue(1)
        app.jobs.cancel(result.id)
        result.refresh()
        [error] = result.errors
        self.assertEqual((result.status, result.attempts, error.exception_class), ("FAILED", 0, JobFailed))
        self.assertIn("ended cancelled", error.traceback)

    def test_isolated_tasks_have_connections_of_their_own(self):
        Order.objects.create(total=1)
        results = [task.using(backend="isolated").enqueue(2) for task in (order, order_async)]
        failed = flaky.using(backend="isolated").enqueue()
        testing.wait(app)
        for result in (*results, failed):
            result.refresh()
        self.assertEqual(([result.return_value for result in results], totals()), ([2, 2], [1, 1, 2, 2]))
        self.assertEqual(failed.errors[0].exception_class, ValueError)
