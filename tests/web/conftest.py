import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from onceper import App
from onceper.web import dashboard
from tests.ops.conftest import shop  # noqa: F401

TOKEN = "open-sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def client_of(app, **options):
    return TestClient(dashboard(app, token=TOKEN, **options), headers=BEARER)


def refusal(response):
    """The status and detail of a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json().keys() == {"type", "title", "status", "detail"}
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["detail"]


@contextmanager
def serving(host, **config):
    """A real server on loopback. It yields its port."""
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, ws="none", **config))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def mounted(app):
    return Starlette(routes=[Mount("/ops/jobs", dashboard(app, token="sesame"))])


@pytest.fixture
def site(app):
    with serving(mounted(app)) as port:
        yield f"http://127.0.0.1:{port}/ops/jobs/"


@pytest.fixture
def client(app):
    with client_of(app) as client:
        yield client


@pytest.fixture
def small_app():
    """For tests that do not depend on the kind of database."""
    app = App(":memory:", zone="UTC")
    yield app
    app.stop(0)
