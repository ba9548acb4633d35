"""What we use of other libraries that they do not promise. A failure here means that one of them has moved it."""

import ast
import asyncio
import inspect
import io
import logging
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import aiosqlite
import psycopg
import pytest
from asgiref.sync import sync_to_async
from django.core.management import BaseCommand
from gunicorn.config import Config
from gunicorn.workers.sync import SyncWorker

import onceper
from onceper.store.drivers.messages import Message
from onceper.store.drivers.pool import Pool, Silence
from onceper.support import internals
from tests.support import until

NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
DOCUMENTED = {"_exit", "_getframe", *NAMED_TUPLES}


def test_no_other_module_uses_a_private_name_that_is_not_ours():
    ours, used = set(DOCUMENTED), []
    for file in Path(onceper.__file__).parent.rglob("*.py"):
        if file.name == "internals.py" or "client_errors" in file.parts:
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.Name(name, ast.Store()):
                    ours.add(name)
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    ours.add(name)
                case ast.Attribute(attr=name):
                    used.append((file.name, name))
                case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                    used.append((file.name, name))
    private = [(file, name) for file, name in used if name.startswith("_") and not name.endswith("__")]
    assert len(private) > 100
    assert [(file, name) for file, name in private if name not in ours] == []


def test_aiosqlite_holds_a_sqlite3_connection():
    async def inner():
        async with aiosqlite.connect(":memory:") as connection:
            return internals.sqlite3_connection(connection)

    assert isinstance(asyncio.run(inner()), sqlite3.Connection)


def test_django_shows_its_test_environment(project):
    project.write("""
        from django.conf import settings
        from django.test import utils
        from onceper.support.internals import django_is_testing

        settings.configure()
        print(django_is_testing())
        utils.setup_test_environment()
        print(django_is_testing())
        utils.teardown_test_environment()
        print(django_is_testing())
    """)
    process = project.python("jobs.py")
    process.wait()
    assert process.output().split() == ["False", "True", "False"]


def test_a_django_command_holds_the_stream_that_it_was_given():
    stream = io.StringIO()
    assert internals.django_stream(BaseCommand(stdout=stream).stdout) is stream


def test_asgiref_gives_a_block_one_thread_of_its_own():
    where, last = sync_to_async(threading.current_thread), []

    async def threads():
        with internals.asgiref_thread(lambda: last.append(threading.current_thread())):
            inside = {await where(), await where()}
        return inside, await where()

    [inside], outside = asyncio.run(threads())
    assert inside is not outside
    until(lambda: not inside.is_alive())
    assert last == [inside]


def test_psycopg_waits_through_our_connection(postgres):
    with Pool(postgres.url()).connect() as connection:
        connection.patience = 0.1
        with pytest.raises(Silence):
            connection.execute("SELECT pg_sleep(5)")
        connection.close()


def test_psycopg_reads_the_answer_to_a_message_that_was_sent_earlier(postgres):
    with closing(Pool(postgres.url()).connect()) as connection:
        assert Message(connection, ["SET jit = off"], [("SELECT :one", {"one": 1})]).rows() == [[(1,)]]
        with pytest.raises(psycopg.errors.DivisionByZero):
            Message(connection, [], [("SELECT 1", {}), ("SELECT 1 / 0", {})]).rows()


def test_logging_passes_each_record_to_call_handlers():
    logger, records = logging.Logger("alone"), []
    logger.callHandlers = records.append
    logger.warning("hello")
    assert [record.msg for record in records] == ["hello"]


def test_gunicorns_worker_calls_its_hook_and_then_looks_up_run():
    source = inspect.getsource(SyncWorker.init_process)
    assert source.index("post_worker_init(self)") < source.index("self.run()")
    worker = SyncWorker(age=1, ppid=1, sockets=[], app=None, timeout=1, cfg=Config(), log=None)
    try:
        worker.notify()
        assert worker.alive
        worker.handle_exit(None, None)
        assert not worker.alive
    finally:
        worker.tmp.close()
