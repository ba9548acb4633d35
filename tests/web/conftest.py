import pytest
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
