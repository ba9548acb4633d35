"""`onceper run` with --processes, --only and --log-format."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.processes.stage import kill, logged
from tests.support import sql, until

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def children(stage, parent, count=2):
    logged(parent, " started on ", count)
    return {pid for (pid,) in sql(stage.database, "SELECT pid FROM onceper_workers")}


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_a_child_that_dies_is_replaced_and_none_outlives_a_killed_parent(stage):
    parent = stage.worker("--processes", "2")
    victim, survivor = children(stage, parent)
    os.kill(victim, signal.SIGKILL)
    logged(parent, f"process {victim} was killed by signal 9 and is replaced")
    [replacement] = children(stage, parent, 3) - {victim, survivor}
    kill(parent)
    until(lambda: not alive(survivor) and not alive(replacement))
    assert parent.output().count(" stopping: ") == 2


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["parent", "group"])
def test_one_signal_lets_the_runs_finish_whoever_else_gets_it(stage, send):
    release = stage.hold("plain:1")
    parent = stage.worker("--processes", "2")
    pids = children(stage, parent)
    stage.enqueue("plain:1")
    stage.arrived("plain:1")
    send(parent.pid, signal.SIGINT)
    until(lambda: sum(map(alive, pids)) == 1)
    release.set()
    assert parent.wait(20) == 0
    assert stage.states("plain:1") == ["done"]


def test_a_second_signal_ends_the_wait(stage):
    stage.hold("plain:1")
    parent = stage.worker("--processes", "2", "--timeout", "10m")
    children(stage, parent)
    stage.enqueue("plain:1")
    stage.arrived("plain:1")
    parent.terminate()
    logged(parent, " stopping: ", 2)
    parent.terminate()
    assert parent.wait(20) == 0


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        ("app = App(':memory:')", [], "its own :memory: database"),
        ("app = App('sqlite://')", [], "its own :memory: database"),
        ("app = App('jobs.db'); app.cron('@daily', lambda: 1, name='purge')", ["--only", "prge"], "'purge'"),
        ("import os; os._exit(0)", [], "exited with status 0 before it had started"),
    ],
)
def test_a_child_that_cannot_start_ends_the_command_with_one_message(project, database, source, options, reason):
    project.write(f"from onceper import App\n{source}")
    done = project.command("--app", "jobs", "run", "--processes", "3", *options)
    assert (done.returncode, done.stderr.count(reason)) == (2, 1), done.stderr


def test_a_drain_whose_child_vanishes_does_not_exit_0(project, database):
    project.write("""
        import os
        from onceper import App
        app = App("jobs.db", zone="UTC", lease="0.5s")
        app.cron("@hourly", lambda: os._exit(0), name="vanish")
    """)
    done = project.command("--app", "jobs", "run", "--processes", "2", "--drain")
    assert done.returncode == 1
    assert "exited with status 0 before it had finished" in done.stderr


def test_only_the_first_child_serves_the_dashboard(stage):
    parent = stage.worker("--processes", "2", "--web", "--port", "0")
    children(stage, parent)
    assert len(re.findall("Dashboard: ", parent.output())) == 1


def test_only_works_on_the_names_given_and_each_log_line_is_json(project, database):
    project.write("""
        import logging, warnings
        from onceper import App
        logging.basicConfig(format="the app's own %(message)s")
        app = App("jobs.db", zone="UTC")

        @app.cron("@hourly")
        def chosen():
            logging.getLogger("shop").info("two\\nlines", extra={"ratio": float("nan"), "level": 1, "ids": [1]})
            warnings.warn("old")
            raise ValueError("see https://example.com/secret")

        app.cron("@hourly", lambda: print("other ran"), name="other")
    """)
    done = project.command("--app", "jobs", "run", "--drain", "--only", "chosen", "--log-format", "json")
    lines = [json.loads(line, parse_constant=pytest.fail) for line in done.stderr.splitlines()]
    [own] = [line for line in lines if line["logger"] == "shop"]
    [failure] = [line for line in lines if line.get("state") == "failed"]
    assert own.items() >= {"message": "two\nlines", "level": "info", "ratio": "nan", "ids": [1]}.items()
    assert (failure["job"], failure["attempt"], failure["level"]) == ("chosen", 1, "error")
    assert "ValueError" in failure["stack"]
    assert "secret" not in done.stderr
    assert (done.returncode, done.stdout) == (1, "")


SECOND_CHILD_DIES_AT_IMPORT = """
        with open("imports", "a") as imports:
            imports.write(".")
        if pathlib.Path("imports").read_text() == "..":
            os.kill(os.getpid(), signal.SIGKILL)
"""
FIRST_CHILD_DIES_AS_IT_LOGS_ITS_START = """
        def die_once(record):
            if " started on " in record.getMessage() and not (died := pathlib.Path("died")).exists():
                died.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return True

        logging.getLogger("onceper").addFilter(die_once)
"""


@pytest.mark.parametrize(
    "death", [SECOND_CHILD_DIES_AT_IMPORT, FIRST_CHILD_DIES_AS_IT_LOGS_ITS_START], ids=["second", "first"]
)
def test_a_child_that_is_killed_early_is_replaced_if_the_app_can_start(project, database, death):
    project.write(f"""
        import logging, os, pathlib, signal
        from onceper import App
        {death}
        app = App({database!r})
        app.job(lambda payload: None, name="work")
    """)
    parent = project.worker("--processes", "2")
    logged(parent, "was killed by signal 9 and is replaced")
    logged(parent, " started on ", times=2)


def test_the_command_ends_if_every_child_is_killed_as_it_starts(project, database):
    project.write(f"""
        import os, signal
        from onceper import App

        if os.path.exists("too-big"):
            os.kill(os.getpid(), signal.SIGKILL)
        app = App({database!r})
        app.job(lambda payload: None, name="work")
    """)
    parent = project.worker("--processes", "2")
    logged(parent, " started on ", times=2)
    (project.folder / "too-big").touch()
    for (pid,) in sql(database, "SELECT pid FROM onceper_workers"):
        os.kill(pid, signal.SIGKILL)
    assert parent.wait(30) == 2
    assert "was killed by signal 9 before it had started" in parent.output()


def test_the_command_ends_if_a_child_cannot_start_its_threads(project, database):
    project.write(f"""
        import threading
        from onceper import App

        def start_unless_too_many(thread, start=threading.Thread.start):
            if threading.active_count() >= 6:
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = start_unless_too_many
        app = App({database!r})
        app.job(lambda payload: None, name="work")
    """)
    done = project.command("--app", "jobs:app", "run", "--processes", "2")
    assert (done.returncode, "can't start new thread" in done.stderr) == (2, True), done.stderr
