"""Running examples/board on real uvicorn processes, and working its page."""

import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.servers import free_port
from tests.support import until

ROOT = Path(__file__).parents[2]
DAILY = {"repeat": "day", "zone": "UTC"}
one_database = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


class Replica:
    def __init__(self, project, database, port=None):
        self.port = port or free_port()
        env = {"BOARD_WEBHOOK_NETWORKS": "127.0.0.1/32"} | ({"ONCEPER_DATABASE_URL": database} if database else {})
        command = ["-m", "uvicorn", "--app-dir", ROOT, "--port", str(self.port), "examples.board.web:api"]
        self.process = project.python(*command, **env)
        self.url = f"http://127.0.0.1:{self.port}"

    def ready(self):
        until(lambda: "Uvicorn running" in self.process.output() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.output()
        return self

    def get(self, path, **options):
        return httpx.get(self.url + path, trust_env=False, timeout=30, verify=False, **options)

    def post(self, path, headers={"X-Board": "1"}, **body):
        # There is no TLS here, and loading the system's certificates would cost more than the request.
        return httpx.post(self.url + path, json=body, headers=headers, trust_env=False, timeout=30, verify=False)

    def template(self, title="Report", column=0):
        return {"title": title, "column_id": re.findall(r'data-id="(\w+)"', self.get("/columns").text)[column]}

    def add_task(self, title, column=0):
        self.post("/tasks", **self.template(title, column)).raise_for_status()

    def add_rule(self, title="Report"):
        return self.post("/rules", template=self.template(title), recurrence=DAILY).raise_for_status().json()


@pytest.fixture
def board(project, database):
    return Replica(project, database).ready()


def visit(page, url):
    """Open the board. Each question that it asks is accepted, and kept in `page.questions`."""
    page.questions = []
    page.on("dialog", lambda question: (page.questions.append(question.message), question.accept()))
    page.goto(url)
    expect(page.locator("#link")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")


def without_polling(page):
    """From now on, only an event refreshes a page that is opened in this browser."""
    page.context.add_init_script("window.setInterval = () => {}")


def forgive(page, *causes):
    """Drop the console's errors that the test has brought about."""
    page.errors[:] = [error for error in page.errors if not any(cause in error for cause in causes)]


def button(part, name):
    return part.get_by_role("button", name=name, exact=True)


def click(part, name):
    button(part, name).click()


def fill_in(page, title, repeat):
    click(page, "New task")
    page.get_by_label("Title").fill(title)
    page.get_by_label("Repeat").select_option(label=repeat)


def titles_in(page, column):
    return page.locator(".column", has=page.get_by_role("heading", name=column, exact=True)).locator("h3")
