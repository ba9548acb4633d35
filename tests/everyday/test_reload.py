"""`onceper run --reload`, as real processes."""

import os
import re
import signal

from onceper import App
from tests.everyday.test_isolate import is_alive
from tests.support import until

JOBS = """
    import os, time
    from onceper import App
    from words import WORD

    app = App({database!r})

    @app.job(result=True)
    def word(waits: bool) -> str:
        while waits and not os.path.exists("go on"):
            time.sleep(0.01)
        return WORD
"""


def workers(process):
    return list(map(int, re.findall(r"-(\d+)-\w+ started on ", process.output())))


def test_it_lets_runs_finish_survives_a_typo_and_runs_the_new_code(project, database):
    project.write(JOBS.format(database=database))
    project.write("WORD = 'old'", "words.py")
    outside = App(database)
    word = outside.job(lambda waits: None, name="word", result=True)
    parent = project.worker("--reload")
    slow = word.enqueue(True)
    until(lambda: outside.jobs.get(slow.key).state == "running")

    project.write("not Python", "notes.txt")
    project.write("WORD = ", "words.py")
    until(lambda: "stopping" in parent.output())
    (project.folder / "go on").touch()
    assert slow.result(20) == "old"
    until(lambda: "starts again at the next change" in parent.output())
    assert "SyntaxError" in parent.output()

    project.write("WORD = 'new'", "words.py")
    assert word.enqueue(False).result(30) == "new"
    assert set(re.findall("reload: (.*) changed", parent.output())) == {"words.py"}
    os.killpg(parent.pid, signal.SIGINT)
    assert (parent.wait(30), any(map(is_alive, workers(parent)))) == (0, False)
    outside.stop()


def test_no_worker_outlives_the_parent(project):
    project.write(JOBS.format(database="jobs.db"))
    project.write("WORD = 'old'", "words.py")
    parent = project.worker("--reload", "--processes", "2")
    until(lambda: len(workers(parent)) == 2)
    parent.kill()
    until(lambda: not any(map(is_alive, workers(parent))))


def test_what_it_cannot_do_is_said_at_once(project):
    assert "name the app" in project.command("run", "--reload").stderr
    assert "cannot go with --reload" in project.command("--app", "jobs:app", "run", "--reload", "--drain").stderr
