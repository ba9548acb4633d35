import os
import pty
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from click.testing import CliRunner

from onceper import App, State
from onceper.cli import main
from onceper.demo import story
from tests.servers import PASSWORD, free_port
from tests.support import sql, until

on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.fixture
def scratch(project):
    """The folder that the demo's temporary files go to."""
    folder = project.folder / "scratch"
    folder.mkdir()
    project.env["TMPDIR"] = str(folder)
    return folder


def start(project, *options, **env):
    return project.python("-m", "onceper", "demo", *options, **env)


def row(output, label):
    return re.search(rf"^ *{label}  (.*)", output, re.M)[1].split()


def schemas(database):
    return sql(database, "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'onceper%'")


def assert_left_nothing(process, scratch):
    assert list(scratch.iterdir()) == []
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_each_of_2000_customers_gets_one_digest_and_nothing_is_left(project, scratch):
    process = start(project, ONCEPER_DATABASE_URL="mine.db", ONCEPER_APP="mine:app")
    assert process.wait() == 0
    output = process.output()
    assert row(output, "Got exactly one") == ["1,999", "1,999", "done"]
    assert row(output, "Refused: bad address") == ["1", "1", "failed"]
    assert "20 429s and 40 500s, and answered 20 too late" in output
    assert re.search(r"took over the [1-9]", output)
    assert output.count(": 1 queued") == 2
    assert "#] 2,000 of 2,000" in output and "\x1b" not in output
    assert not (project.folder / "mine.db").exists()
    assert_left_nothing(process, scratch)


@pytest.mark.parametrize("customers", [1, 7])
def test_the_kill_lands_between_acceptance_and_reply_however_few_the_customers(customers):
    with story.run(customers, None, threading.Event()) as demo:
        records = App(demo.database).jobs.list(name="digest", state=State.DONE)
        assert demo.tally.passed
        charted = sum(span["done"] for span in demo.app.ops.activity(1, 60).values())
        assert charted == demo.app.jobs.counts()[State.DONE]  # also what the killed worker had done
    assert ["worker_lost", "happened"] in [[entry.outcome for entry in record.history][-2:] for record in records]
    assert not os.path.exists(demo.database)


@pytest.mark.parametrize(("answer", "label"), [(False, "Got more than one"), (True, "Lost")])
def test_a_lookup_that_lies_makes_the_demo_fail(tmp_path, monkeypatch, answer, label):
    lying = tmp_path / "digest.py"
    lying.write_text(story.APP_FILE.read_text().replace("{200: True, 404: False}.get(reply.status)", str(answer)))
    monkeypatch.setattr(story, "APP_FILE", lying)
    result = CliRunner().invoke(main, ["demo", "--customers", "10"])
    assert result.exit_code == 1
    assert int(row(result.output, label)[0]) > 0
    assert ("0 duplicated" if answer else "0 lost") in result.output
    assert "FAIL" in result.output and "PASS" not in result.output


@pytest.mark.long
@on_postgres
def test_it_passes_twice_on_one_postgresql_database_and_leaves_its_owners_rows_alone(project, database):
    app = App(database)
    app.job(name="digest")(lambda customer: None).enqueue("customer-1", key="mine")
    app.stop()

    def everything():
        tables = sql(database, "SELECT schemaname, tablename FROM pg_tables WHERE tablename LIKE 'onceper%'")
        return {table: sql(database, f"SELECT * FROM {'.'.join(table)}") for table in tables}

    before = everything()
    for url in (database, f"{database}?options=-c%20search_path%3Dpublic"):
        result = project.command("--database", url, "demo", "--customers", "50")
        assert result.returncode == 0, result.stdout + result.stderr
        assert row(result.stdout, "Got exactly one") == ["49", "49", "done"]
        assert PASSWORD not in result.stdout
        assert everything() == before
        assert schemas(database) == []


@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
def test_it_refuses_a_pooler_that_cannot_give_it_a_schema(project, database):
    result = project.command("demo", "--database", database)
    assert result.returncode == 2
    assert "not through a pooler" in result.stderr
    assert schemas(database) == []
    assert sql(database, "SELECT 1 FROM pg_tables WHERE tablename LIKE 'onceper%'") == []


@pytest.mark.long
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM"])
def test_an_interrupted_demo_leaves_no_process_file_or_schema(project, scratch, database, how):
    postgres = database.startswith("postgresql:")
    process = start(project, "--customers", "200", *(["--database", database] if postgres else []))
    until(lambda: "SIGKILL" in process.output())
    send, number = (os.killpg, signal.SIGINT) if how == "Ctrl-C" else (os.kill, signal.SIGTERM)
    send(process.pid, number)
    assert process.wait() == 128 + number
    assert "Traceback" not in process.output()
    assert_left_nothing(process, scratch)
    assert not postgres or schemas(database) == []


def test_a_terminal_gets_a_bar_that_moves_and_its_cursor_back(project):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "onceper", "demo", "--customers", "20"]
    output = b""
    with subprocess.Popen(command, stdout=theirs, env=project.env | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux ends a terminal with EIO
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0
    assert b" 0 of 20 settled" in output and b"20 of 20 settled" in output
    assert output.rindex(b"\x1b[?25h") > output.rindex(b"\x1b[?25l")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--customers", "0"], "--customers"),
        (["--database", "mine.db"], "takes a PostgreSQL URL"),
        (["--app", "jobs:app"], "leave out --app"),
        (["--database", "postgresql://me:{password}@127.0.0.1:{port}/shop"], "/shop"),
    ],
)
def test_what_it_cannot_use_is_refused_by_name(project, scratch, options, cause):
    result = project.command("demo", *(option.format(password=PASSWORD, port=free_port()) for option in options))
    assert result.returncode == 2
    assert cause in result.stderr.splitlines()[-1]
    assert PASSWORD not in result.stderr and "Traceback" not in result.stderr
    assert list(project.folder.rglob("*")) == [scratch]
