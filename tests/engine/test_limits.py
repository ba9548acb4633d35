"""Each limit lets in what reaches it and refuses what passes it, however far."""

import json
import logging
import tracemalloc

import pytest

from onceper import App, InvalidInput
from onceper.crontab.table import read
from onceper.model.payloads import Json
from onceper.schedule import daily, parse, seconds
from onceper.support.redact import describe
from onceper.testing import Clock, wait
from tests.support import python_path
from tests.web.conftest import client_of, refusal

MIB = 1 << 20
RULE = "DTSTART:20260105T090000Z RRULE:FREQ=DAILY"


def new_app():
    app = App(":memory:", zone="UTC", clock=Clock("2026-10-20T00:00Z"))
    job = app.job(lambda payload: None, name="work")
    app.fan_out(job, "0 8 * * MON", period="week", name="subjects")(lambda period: ["a"])
    return app, job


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def brackets(depth):
    return "[" * depth + "]" * depth


# What takes an input of a given size, the largest size allowed, and how the refusal names it.
LIMITS = {
    "payload": (lambda app, job, n: job.enqueue("x" * (n - 2)), MIB, "the limit is 1 MiB"),
    "payload_in_bulk": (lambda app, job, n: job.enqueue_many(["x" * (n - 2)]), MIB, "the limit is 1 MiB"),
    "payload_of_a_rule": (lambda app, job, n: app.rules.create(job, "x" * (n - 2), "@daily"), MIB, "limit is 1 MiB"),
    "payload_as_text": (lambda app, job, n: job.enqueue(Json(f"[{'10,' * n}10]")), MIB // 3 - 1, "limit is 1 MiB"),
    "nesting": (lambda app, job, n: job.enqueue(nested(n)), 100, "nested over 100 deep"),
    "nesting_as_text": (lambda app, job, n: job.enqueue(Json(brackets(n))), 100, "nested over 100 deep"),
    "key": (lambda app, job, n: job.enqueue(1, key="k" * n), 512, "the limit is 512 bytes"),
    "key_of_a_rule": (lambda app, job, n: app.rules.create(job, 1, "@daily", key="k" * n), 512, "limit is 512 bytes"),
    "subject": (lambda app, job, n: app.jobs.list(subject="s" * n), 512, "the limit is 512 bytes"),
    "again": (lambda app, job, n: app.replay(job, "2026-W43", again="a" * n), 100, "the limit is 100 bytes"),
    "name": (lambda app, job, n: app.events.publish("n" * n), 200, "the limit is 200 bytes"),
    "event": (lambda app, job, n: app.events.publish("e", "x" * (n - 2)), 64 << 10, "the limit is 64 KiB"),
    "spec": (lambda app, job, n: parse("* * * *".ljust(n - 1) + "*", "UTC"), 1000, "the limit is 1,000"),
    "every": (lambda app, job, n: daily(every=n), 1000, "1-1000"),
    "rule": (lambda app, job, n: parse(RULE.ljust(n)), 100_000, "100,000"),
    "count": (lambda app, job, n: parse(f"{RULE};COUNT={n}"), 10_000, "10,?000"),
    "interval": (lambda app, job, n: parse(f"{RULE};INTERVAL={n}"), 100_000, "100,?000"),
    "duration": (lambda app, job, n: seconds("1s".rjust(n, "0")), 1000, "the limit is 1,000"),
    "delay": (lambda app, job, n: job.enqueue(1, delay=f"{n}d"), 36_525, "100 years at most"),
    "crontab": (lambda app, job, n: read(b"#" * n), MIB, "1,048,576 bytes at most"),
    "commands": (lambda app, job, n: read(b"@reboot x\n" * n), 10_000, "a crontab may have"),
    "variables": (lambda app, job, n: read(b"A=1\n" * n), 1000, "1,000 variables at most"),
}


@pytest.mark.parametrize("what", LIMITS)
def test_a_limit_is_exact(what):
    give, limit, message = LIMITS[what]
    give(*new_app(), limit)
    with pytest.raises(InvalidInput, match=message):
        give(*new_app(), limit + 1)


def test_a_hundred_times_each_limit_is_refused_by_name_in_a_process_with_little_memory(project, request):
    project.write("""
        import re, resource
        from tests.engine.test_limits import LIMITS, InvalidInput, new_app

        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
        for what, (give, limit, message) in LIMITS.items():
            try:
                give(*new_app(), 100 * limit)
            except InvalidInput as error:
                print(what if re.search(message, str(error)) and len(str(error)) < 300 else str(error)[:300])
    """)
    process = project.python("-Wignore", "jobs.py", PYTHONPATH=python_path(request.config.rootpath))
    process.wait()
    assert process.output().splitlines() == list(LIMITS)


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps("é" * 3 * MIB, ensure_ascii=False), "1 MiB"), (brackets(10_000), "100 deep")],
    ids=["size", "nesting"],
)
def test_the_command_names_the_limit(project, text, message):
    App(project.folder / "jobs.db").jobs.counts()
    result = project.command("--database", "jobs.db", "enqueue", "work", "-", input=text)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (f'"payload": "{"x" * MIB}"', "1 MiB"),
        (f'"payload": {brackets(101)}', "100 deep"),
        (f'"payload": {brackets(500)}', "100 deep"),
        (f'"payload": {brackets(10_000)}', "100 deep"),
        (f'"key": "{"k" * 51_200}"', "512 bytes"),
        (f'"delay": "{"1s" * 5000}"', "the limit is 1,000"),
    ],
    ids=["size", "nesting_101", "nesting_500", "nesting_10000", "key", "duration"],
)
def test_the_http_api_names_the_limit(field, message):
    app, _ = new_app()
    body, headers = f'{{"name": "work", {field}}}', {"Content-Type": "application/json"}
    status, detail = refusal(client_of(app).post("/api/jobs", content=body, headers=headers))
    assert status in (400, 422) and message in detail
    assert not app.jobs.counts()


def test_a_huge_error_is_cut_before_it_is_logged_or_stored(caplog):
    app, message = App(":memory:"), "x" * 10 * MIB

    @app.job(attempts=1)
    def work(_: None):
        raise ValueError(message) from OSError(message)

    key = work.enqueue(None).key
    wait(app)
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert len(app.jobs.get(key).error) == 2000
    assert 20_000 < len(record.exc_text) < 25_000
    assert len(str(record.exc_info[1])) <= 2000


def test_cutting_an_error_never_leaves_half_a_password():
    for length in range(3940, 3980):
        assert "123" not in describe(OSError(f"https://a.example/{'p' * length} https://me:123456789@b.example/"))


def peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_enqueue_many_holds_no_more_for_ten_times_the_jobs(monkeypatch):
    monkeypatch.setattr("onceper.engine.enqueueing.CHUNK_BYTES", 200_000)
    job = new_app()[1]
    job.enqueue(None)
    few, many = (peak(lambda n=n: job.enqueue_many("x" * 2000 for _ in range(n))) for n in (300, 3000))
    assert many < 1.5 * few


def test_twin_lines_of_a_crontab_share_their_variables():
    variables = b"".join(b"V%d=1\n" % number for number in range(1000))
    assert peak(lambda: read(variables + b"@reboot x\n" * 500)) < 5 * MIB
