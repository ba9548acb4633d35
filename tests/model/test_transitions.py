"""The next state of a running job, for each kind of job and each kind of result."""

import re
from contextlib import suppress
from pathlib import Path
from typing import get_type_hints

import pytest

from onceper import Refused
from onceper.model import transitions
from onceper.model.job import Row
from onceper.model.local_times import Stamp, When
from onceper.model.outcome import NOTHING_TO_SEND, OK, WITHHELD, Cause, Result, cut_off
from onceper.model.policy import Policy

DOCS = Path(__file__).parents[2] / "docs"
DIAGRAM = r"```text\n(queued +--> running[^`]*)```"
STARTED, NOW, BACKOFF, TIMEOUT, SETTLE = 1000, 1010, 100, 30, 5


def policy(**options):
    return Policy(**{"attempts": 3} | options)


POLICIES = {
    "plain": policy(),
    "repeatable": policy(repeatable=True),
    "asks": policy(settle=SETTLE),
    "window": policy(dedupes_for=3600),
    "cron": policy(attempts=1),
    "delivery": policy(delivers=True, timeout=TIMEOUT),
    "delivery, repeatable": policy(delivers=True, timeout=TIMEOUT, repeatable=True),
    "delivery, asks": policy(delivers=True, timeout=TIMEOUT, settle=SETTLE),
    "delivery, window": policy(delivers=True, timeout=TIMEOUT, dedupes_for=3600),
}
RESULTS = {
    "ok": OK,
    "error": Result(Cause.ERROR, "error"),
    "no service": Result(Cause.RETRY, "error"),
    "too early": Result(Cause.TOO_EARLY, after=9),
    "retry": Result(Cause.ASKED_TO_RETRY, "retry"),
    "retry in 7": Result(Cause.ASKED_TO_RETRY, "retry", after=7),
    "429 for 500": Result(Cause.RETRY, "http_429", after=500),
    "connect": Result(Cause.UNREACHABLE, "connect"),
    "withheld": WITHHELD,
    "nothing to send": NOTHING_TO_SEND,
    "permanent": Result(Cause.PERMANENT, "permanent"),
    "doubt": Result(Cause.DOUBT, "unknown"),
    "unstarted": Result(Cause.UNSTARTED),
    "missed": Result(Cause.MISSED, "missed"),
    "hold": Result(Cause.HOLD),
    "yes": Result(Cause.HAPPENED),
    "no": Result(Cause.NOT_HAPPENED),
    "cannot tell": Result(Cause.CANNOT_TELL),
    **{cause: cut_off(Cause(cause)) for cause in ("timeout", "stopped", "cancelled", "worker_lost")},
}
MARKED = {"sending": 1, "first_sent_at": STARTED, "deadline": STARTED + TIMEOUT}
IN_DOUBT = {"doubt_since": 900, "first_sent_at": 890, "spent": 1}
LAST = {"spent": 2}
CANCELLING = {"cancelling": 1}

# The kind of job, what its row holds, the result; then its state, when it is due, attempts spent, and its doubt.
TABLE = [
    ("plain", {}, "ok", "done", None, 0, False),
    ("plain", {}, "error", "queued", NOW + BACKOFF, 1, False),
    ("plain", LAST, "error", "failed", None, 3, False),
    ("plain", {"max_attempts": 1}, "error", "failed", None, 1, False),
    ("plain", {}, "retry", "queued", NOW + BACKOFF, 1, False),
    ("plain", {}, "retry in 7", "queued", NOW + 7, 1, False),
    ("plain", {}, "permanent", "failed", None, 1, False),
    ("plain", {}, "doubt", "unknown", None, 1, True),
    ("plain", {}, "timeout", "unknown", None, 1, True),
    ("plain", {}, "stopped", "unknown", None, 0, True),
    ("plain", {}, "worker_lost", "unknown", None, 0, True),
    ("plain", CANCELLING, "cancelled", "cancelled", None, 1, False),
    ("plain", CANCELLING, "error", "cancelled", None, 1, False),
    ("plain", CANCELLING, "ok", "done", None, 0, False),
    ("plain", {}, "unstarted", "queued", STARTED, 0, False),
    ("plain", IN_DOUBT, "hold", "unknown", None, 1, True),
    ("repeatable", {}, "timeout", "queued", NOW + BACKOFF, 1, False),
    ("repeatable", {}, "stopped", "queued", STARTED, 0, False),
    ("repeatable", {}, "worker_lost", "queued", STARTED, 0, False),
    ("repeatable", {"lost": 2}, "worker_lost", "failed", None, 0, False),
    ("repeatable", {}, "doubt", "queued", NOW + BACKOFF, 1, False),
    ("repeatable", LAST, "doubt", "failed", None, 3, False),
    ("window", {}, "doubt", "queued", NOW + BACKOFF, 1, True),
    ("window", {}, "worker_lost", "queued", STARTED, 0, True),
    ("window", IN_DOUBT | {"first_sent_at": -1550}, "error", "queued", -1550 + 3450 * 3 / 4, 2, True),
    ("window", LAST, "doubt", "unknown", None, 3, True),
    ("asks", {}, "error", "queued", NOW + SETTLE, 1, True),
    ("asks", {}, "no service", "queued", NOW + BACKOFF, 1, False),
    ("asks", IN_DOUBT, "too early", "queued", NOW + 9, 1, True),
    ("asks", IN_DOUBT | {"only_asking": 1}, "no", "unknown", None, 1, True),
    ("asks", IN_DOUBT | {"only_asking": 1}, "yes", "done", None, 1, False),
    ("asks", {}, "retry", "queued", NOW + BACKOFF, 1, False),
    ("asks", {}, "permanent", "failed", None, 1, False),
    ("asks", {}, "doubt", "queued", NOW + SETTLE, 1, True),
    ("asks", {}, "timeout", "queued", NOW + SETTLE, 1, True),
    ("asks", {"deadline": 2000}, "worker_lost", "queued", 2000 + SETTLE, 0, True),
    ("asks", IN_DOUBT, "yes", "done", None, 1, False),
    ("asks", IN_DOUBT, "no", "queued", NOW + BACKOFF, 1, False),
    ("asks", IN_DOUBT | {"spent": 0}, "no", "queued", STARTED, 0, False),
    ("asks", IN_DOUBT | {"spent": 3}, "no", "failed", None, 3, False),
    ("asks", IN_DOUBT, "cannot tell", "queued", NOW + BACKOFF, 1, True),
    ("asks", IN_DOUBT | {"asked": 14}, "cannot tell", "unknown", None, 1, True),
    ("asks", IN_DOUBT, "stopped", "queued", NOW, 1, True),
    ("cron", {}, "error", "failed", None, 1, False),
    ("cron", {}, "timeout", "failed", None, 1, False),
    ("cron", {}, "worker_lost", "failed", None, 0, False),
    ("cron", {}, "missed", "skipped", None, 0, False),
    ("delivery", {}, "nothing to send", "done", None, 0, False),
    ("delivery", {}, "error", "queued", NOW + BACKOFF, 1, False),
    ("delivery", {}, "timeout", "queued", NOW + BACKOFF, 1, False),
    ("delivery", {}, "worker_lost", "queued", STARTED, 0, False),
    ("delivery", MARKED, "connect", "queued", NOW + BACKOFF, 1, False),
    ("delivery", MARKED, "withheld", "queued", NOW + 1, 0, False),
    ("delivery", MARKED, "429 for 500", "queued", NOW + 500, 1, False),
    ("delivery", MARKED, "doubt", "unknown", None, 1, True),
    ("delivery", MARKED, "worker_lost", "unknown", None, 0, True),
    ("delivery", MARKED | CANCELLING, "cancelled", "unknown", None, 1, True),
    ("delivery, repeatable", MARKED, "doubt", "queued", NOW + BACKOFF, 1, True),
    ("delivery, repeatable", MARKED | LAST, "doubt", "failed", None, 3, False),
    ("delivery, repeatable", MARKED | IN_DOUBT, "permanent", "unknown", None, 2, True),
    ("delivery, asks", {}, "error", "queued", NOW + BACKOFF, 1, False),
    ("delivery, asks", MARKED, "doubt", "queued", STARTED + TIMEOUT + SETTLE, 1, True),
    ("delivery, window", MARKED, "doubt", "queued", NOW + BACKOFF, 1, True),
    ("delivery, window", MARKED | LAST, "doubt", "unknown", None, 3, True),
    ("delivery, window", IN_DOUBT, "nothing to send", "unknown", None, 1, True),
]


def running(kind, /, **columns):
    blank = {name: 0 if annotation is int else None for name, annotation in get_type_hints(Row).items()}
    job = {"key": "job:1", "name": "job", "version": 1, "lane": "job:1", "kind": "cron" if kind == "cron" else "job"}
    run = {"state": "running", "attempt": 1, "run_at": STARTED, "started_at": STARTED}
    return Row(**blank | job | run | columns)


@pytest.mark.parametrize(("kind", "columns", "result", "state", "due", "spent", "in_doubt"), TABLE, ids=str)
def test_what_follows_a_run(kind, columns, result, state, due, spent, in_doubt):
    row = transitions.decide(running(kind, **columns), RESULTS[result]._replace(delay=BACKOFF), POLICIES[kind], NOW)
    assert (row.state, row.spent, row.doubt_since is not None) == (state, spent, in_doubt)
    assert (row.run_at if state == "queued" else None) == due
    assert row.finished_at == (None if state == "queued" else NOW)


def test_the_manuals_diagram_has_exactly_the_changes_of_state_that_there_are():
    found = {("queued", "running")}
    waiting = [
        transitions.decide(running(kind, **columns), RESULTS[result], POLICIES[kind], NOW)
        for kind, columns, result, *_ in TABLE
    ]
    found |= {("running", row.state) for row in waiting}
    waiting.append(running("plain", kind="subject", state="skipped"))
    waiting.append(running("plain", kind="subject", state="queued", attempt=0, listed_by="customers"))
    times = [None, When("UTC", NOW), When("UTC", NOW, "bad_zone", "it is unknown")]
    seen = set()
    while waiting:
        row = waiting.pop()._replace(history=None)
        if row in seen or row.state == "done":
            continue
        seen.add(row)
        after = [transitions.late(row, OK, NOW), transitions.for_a_new_lookup(row, SETTLE, NOW)]
        after += [transitions.relisted(row, when, Stamp("customers", NOW), NOW) for when in times]
        if row.state == "queued":
            after.append(transitions.skipped(row, transitions.TOO_LATE, NOW))
        for action in transitions.Action:
            with suppress(Refused):
                after.append(transitions.repair(row, action, NOW, SETTLE))
        found |= {(row.state, new.state) for new in after if new and new.state != row.state}
        waiting += filter(None, after)

    [diagram] = [text for page in DOCS.rglob("*.md") for text in re.findall(DIAGRAM, page.read_text())]
    assert set(re.findall(r"(\w+) +--> (\w+)", diagram)) == found
