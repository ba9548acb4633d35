"""examples/django_shop and examples/sqlalchemy_shop, with a real worker."""

import json
import shutil
import signal

import httpx
import pytest

from tests.orm.shop import EXAMPLES, Shop
from tests.servers import free_port
from tests.support import until

pytestmark = pytest.mark.long


def test_django(project, database):
    shop, port = Shop(project, database), free_port()
    shop.set('ONCEPER = {"MIGRATE": False}')  # so that only `manage.py migrate` can have made the tables
    shop.manage("migrate")
    server = project.python("manage.py", "runserver", "--noreload", str(port), ONCEPER_WEB_TOKEN="secret")
    worker = project.python("manage.py", "onceper", "run", "--settings", "shop.settings")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as client:

        def answers():
            assert server.poll() is None
            try:
                return client.get("/invoices")
            except httpx.ConnectError:
                return None

        until(answers)
        assert client.post("/orders/5000").status_code == 402
        order = client.post("/orders/30").json()["order"]
        assert until(lambda: answers().json()["invoiced"]) == [order]
        assert client.get("/jobs/jobs").status_code == 401
        page = client.get("/jobs/jobs?token=secret", follow_redirects=True)
        assert f"invoice:order-{order}" in page.text
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert json.loads(shop.manage("onceper", "show", f"invoice:order-{order}", "--json"))["state"] == "done"
    assert "nothing" in shop.manage("onceper", "retry", "nothing", status=1)


def test_sqlalchemy(project, database):
    shutil.copy(EXAMPLES / "sqlalchemy_shop/shop.py", project.folder)
    project.env["DATABASE_URL"] = database.replace(":", "+psycopg:", 1) if "://" in database else "sqlite:///shop.db"

    def shop(*totals):
        process = project.python("shop.py", *totals)
        process.wait()
        return process.output()

    assert "over the credit limit" in shop("30", "5000")
    project.worker(app="shop:app")
    until(lambda: "invoiced: [1]" in shop())
    assert "order-2" not in project.command("--app", "shop:app", "jobs").stdout
