"""The inbox stays as short as the list of what is wrong."""

import re
from itertools import cycle

import pytest

from onceper import Request
from onceper.testing import Receiver, wait


def rows(client):
    """The text of each line of the inbox."""
    found = re.findall(r"<tr data-key.*?</tr>", client.get("/inbox").text, re.S)
    return [" ".join(re.sub(r"<.*?>", " ", row).split()) for row in found]


@pytest.fixture
def hook(app):
    flaky = cycle([200] * 199 + [502])
    with (
        Receiver(script=lambda request: next(flaky)) as healthy,
        Receiver(script=lambda request: 500) as broken,
        Receiver(script=lambda request: 410) as gone,
    ):

        @app.delivery(subject=lambda customer: customer, if_unknown="retry", allow_private=True)
        def hook(customer: str) -> Request:
            return Request({"broken": broken, "gone": gone}.get(customer, healthy).url)

        yield hook


@pytest.mark.long
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_week_of_7000_webhooks_with_two_dead_endpoints_leaves_two_lines(app, virtual, client, hook):
    with app:
        for _ in range(7 * 2):
            virtual.advance("12h")
            hook.enqueue_many([*map(str, range(98)), "broken", "gone"] * 5)
            wait(app)
        for _ in range(3):  # for the retries of the last 502s
            virtual.advance("10m")
            wait(app)
        assert app.jobs.counts()["done"] == 98 * 70
        assert sorted(problem.subject for problem in app.status().problems) == ["broken", "gone"]
    broken, gone = sorted(rows(client))
    assert re.match(r"broken .*http_500.* Resting, with \d+ jobs set aside.* Try now", broken)
    assert re.match("gone .*http_410.* 70 jobs", gone) and "Resting" not in gone


def test_a_rest_with_no_dead_letters_has_a_line_of_its_own(app, client, hook):
    hook.enqueue_many(["broken"] * 20)
    wait(app)
    [line] = rows(client)
    assert re.match(r"broken hook .*http_500.* in 5s \d+ jobs Try now Cancel all", line)
