"""The dashboard and the HTTP API on a local fan-out."""

import re

import pytest

from onceper import App
from onceper.testing import Clock, run_until
from tests.local.digest import NEW_YORK, PARIS, TOKYO, World
from tests.web.conftest import client_of


@pytest.fixture(scope="module")
def client():
    """On the Tuesday of a second week, in which one customer has had the digest, one waits and one has left."""
    world = World(ada=TOKYO, bob=(NEW_YORK, "30 18 * * FRI"), left=(PARIS, "0 8 * * FRI"), bad="Mars")
    app = world.deploy(App(":memory:", zone=PARIS, clock=Clock("2026-10-18T10:00Z")), relist="2d")
    with app, client_of(app) as client:
        run_until(app, "2026-10-26T00:00Z")
        del world.customers["left"]
        run_until(app, "2026-10-27T12:00Z")
        yield client


def words(client, address):
    return " ".join(re.sub(r"<[^>]+>", " ", client.get(address).text).split())


@pytest.mark.parametrize("page", ["/periods?", "/periods?subject=bob&", "/jobs?name=digest&"])
@pytest.mark.parametrize(
    ("name", "week"), [("current", "2026-W44"), ("previous", "2026-W43"), ("2026-10-21", "2026-W43")]
)
def test_each_page_takes_each_name_of_a_period(client, page, name, week):
    shown = words(client, f"{page}period={name}").rpartition("Filter")[2]
    assert set(re.findall(r"2026-W\d\d", shown)) == {week}


def test_the_pages_show_who_was_withdrawn_and_each_subject_s_own_time(client):
    assert "1 of 3 · still open · 1 withdrawn" in words(client, "/periods")
    assert re.search(r"18:30.{0,40}America/New_York", words(client, "/periods?subject=bob"))
    assert "withdrawn" in words(client, "/periods?subject=left")
    assert "not known yet" in words(client, "/periods?subject=bad")


def test_the_api_gives_local_times_with_their_offsets(client):
    found = client.post("/api/dry-run", json={"job": "digest", "period": "current"}).json()
    assert (found["period"], found["count"], list(found["bad"])) == ("2026-W44", 3, ["bad"])
    assert found["times"] == {"ada": "2026-10-26T08:00:00+09:00", "bob": "2026-10-30T18:30:00-04:00"}
    job = client.get("/api/jobs/digest:bob:2026-W44").json()
    assert (job["zone"], job["local_tick"], job["tick"]) == (NEW_YORK, found["times"]["bob"], "2026-10-30T22:30:00Z")
