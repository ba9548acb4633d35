"""examples/fastapi_shop under uvicorn, and examples/flask_shop under gunicorn."""

import shutil
from contextlib import suppress

import httpx
import pytest

from onceper.testing import Reply
from tests.orm.shop import Shop
from tests.processes.stage import ROOT, logged, stop
from tests.servers import free_port
from tests.support import sql, until
from tests.test_docs import page_named

pytestmark = pytest.mark.long

one_database = pytest.mark.parametrize("database", ["sqlite"], indirect=True)

# Added to an example, so that its work can be counted and held at the receiver.
PROBES = """
import logging
from tests.processes.apps.common import call

logging.basicConfig(level="INFO")

@app.cron("@every 1s")
def tick(run: Run):
    call(run.key)

@app.job
def plain(payload: str, run: Run):
    call(run.key)
"""


class Server:
    def __init__(self, project, example, extra=""):
        self.project, self.port = project, free_port()
        shutil.copytree(ROOT / "examples" / example, project.folder, dirs_exist_ok=True)
        project.write((project.folder / "shop.py").read_text() + extra, "shop.py")

    def gunicorn(self, *options):
        command = ["-m", "gunicorn", "--bind", f"127.0.0.1:{self.port}", *options, "shop:site"]
        return self.project.python(*command, XDG_RUNTIME_DIR=str(self.project.folder))  # for its control socket

    def ask(self, method, path, **options):
        def reply():
            with suppress(httpx.ConnectError):
                url = f"http://127.0.0.1:{self.port}{path}"
                return httpx.request(method, url, trust_env=False, timeout=30, **options)

        return until(reply)


def ticks(stage):
    return {key: count for key, count in stage.requests().items() if key.startswith("tick:")}


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
def test_four_gunicorn_workers_run_each_tick_once_and_let_runs_finish(stage, preload):
    # Under --preload the master uses the database before it forks.
    server = Server(stage.project, "flask_shop", PROBES + "app.jobs.counts()\n")
    master = server.gunicorn("--workers", "4", "--max-requests", "1", *preload)
    logged(master, " started on ", 4)
    pids = {pid for (pid,) in sql(stage.database, "SELECT pid FROM onceper_workers")}
    assert len(pids - {master.pid}) == len(pids) == 4
    assert [server.ask("POST", "/orders/12").json()["new"] for _ in range(2)] == [True, False]
    logged(master, " started on ", 6)  # each request recycled a worker
    stage.reach("done", "receipt:order-12")
    until(lambda: len(ticks(stage)) >= 3)

    release = stage.hold("plain:1")
    stage.enqueue("plain:1")
    stage.arrived("plain:1")
    master.terminate()
    logged(master, " stopping: ", 6)
    release.set()
    assert master.wait(20) == 0
    assert stage.states("plain:1") == ["done"]
    assert set(stage.requests().values()) == {1}
    assert master.output().count("receipt for order 12") == 1
    assert not stage.leases()


@one_database
def test_a_recycled_worker_is_not_aborted_while_its_run_goes_on(stage):
    server = Server(stage.project, "flask_shop", PROBES)
    stage.replies["plain:1"].append(Reply(delay=3.5))
    master = server.gunicorn("--max-requests", "1", "--timeout", "2", "--threads", "2")
    stage.enqueue("plain:1")
    stage.arrived("plain:1")
    server.ask("POST", "/orders/1")
    logged(master, " started on ", 2)
    assert stage.states("plain:1") == ["done"]
    assert "WORKER TIMEOUT" not in master.output()
    stop(master)


def test_gunicorn_serves_while_the_database_is_away_and_starts_work_when_it_is_back(project):
    project.env["ONCEPER_DATABASE_URL"] = "later/jobs.db"
    server = Server(project, "flask_shop")
    master = server.gunicorn()
    logged(master, "start keeps trying")
    assert server.ask("GET", "/").status_code == 404
    (project.folder / "later").mkdir()
    server.ask("POST", "/orders/1")
    logged(master, "receipt for order 1")
    stop(master)


@pytest.mark.parametrize(
    ("kind", "advice"),
    [("gevent", "start `onceper run` in a process"), ("uvicorn.workers.UvicornWorker", "`lifespan=app.lifespan`")],
)
def test_the_hook_refuses_a_worker_that_it_cannot_stop_gracefully(project, kind, advice):
    master = Server(project, "flask_shop").gunicorn("--worker-class", kind)
    assert master.wait(30) != 0
    assert advice in master.output() and not (project.folder / "jobs.db").exists()


def test_under_gevent_django_enqueues_and_is_refused_as_a_worker(project, database):
    shop = Shop(project, database)
    shop.manage("migrate")
    script = """
from gevent import joinall, monkey, spawn
monkey.patch_all()

import os, django
os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
django.setup()

from django.test import Client
from onceper.django import app

def order():
    return Client(SERVER_NAME="localhost").post("/orders/30").status_code

try:
    app.start()
except Exception as error:
    print(repr(error))
print(Client(SERVER_NAME="localhost").get("/jobs/").text)
orders = joinall([spawn(order) for _ in range(5)], raise_error=True)
print("queued:", app.jobs.counts()["queued"], "of", len(orders))
"""
    process = project.python("-c", script)
    assert process.wait(60) == 0, process.output()
    for line in ("a worker needs real threads, and gevent", "The dashboard cannot run under gevent", "queued: 5 of 5"):
        assert line in process.output()


def test_flask_shell_opens_nothing(project):
    Server(project, "flask_shop")
    shell = project.python("-m", "flask", "--app", "shop:site", "shell")
    assert shell.wait(30) == 0, shell.output()
    assert not (project.folder / "jobs.db").exists()


STARLETTE = """
from starlette.applications import Starlette

routes, api = api, Starlette(lifespan=app.lifespan)
api.mount("/jobs", dashboard(app, token="sesame"))
api.mount("/", routes)
"""


@one_database
@pytest.mark.parametrize("host", ["", STARLETTE], ids=["fastapi", "starlette"])
def test_the_lifespan_works_and_waits_for_runs_and_the_dashboard_is_mounted(stage, host):
    server = Server(stage.project, "fastapi_shop", PROBES + host)
    process = stage.project.python("-m", "uvicorn", "--port", str(server.port), "shop:api", DASHBOARD_TOKEN="sesame")
    assert [server.ask("POST", "/orders/12").json()["new"] for _ in range(2)] == [True, False]
    logged(process, "receipt for order 12")
    assert server.ask("GET", "/jobs/api/jobs").status_code == 401
    assert "receipt" in server.ask("GET", "/jobs/", headers={"Authorization": "Bearer sesame"}).text

    release = stage.hold("plain:1")
    stage.enqueue("plain:1")
    stage.arrived("plain:1")
    process.terminate()
    logged(process, " stopping: ")
    release.set()
    process.wait(20)
    assert stage.states("plain:1") == ["done"]
    assert not stage.leases()


@pytest.mark.parametrize("name", ["fastapi", "flask"])
def test_the_page_shows_the_example(name):
    _, _, code = (ROOT / f"examples/{name}_shop/shop.py").read_text().partition("\n\n")
    assert code in page_named(name).read_text()
