"""Run by `manage.py test`, with Django's defaults for SQLite."""

from django.test import TestCase, TransactionTestCase

from onceper import DatabaseError, testing
from onceper.django import app

from .jobs import invoice


class InATransaction(TestCase):
    def test_one(self):
        self.assertTrue(invoice.enqueue(1, key="same").created)
        self.assertEqual([job.payload for job in app.jobs.list()], [1])

    async def test_two(self):
        self.assertTrue((await invoice.aenqueue(2, key="same")).created)
        self.assertEqual([job.payload for job in await app.jobs.alist()], [2])


class Committing(TransactionTestCase):
    def test_a_worker_is_refused_with_the_way_out(self):
        self.assertTrue(invoice.enqueue(1, key="same").created)
        with self.assertRaisesRegex(DatabaseError, '"TEST": {"NAME"'):
            testing.wait(app)

    def test_a_sandbox_runs_handlers_that_use_the_orm(self):
        with testing.sandbox(app):
            app.run_cron("report")
        self.assertTrue(invoice.enqueue(1, key="same").created)
