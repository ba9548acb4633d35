from collections import Counter

import pytest

SCRIPT = """
    import os, sys, time
    from tests.processes.apps.jobs import app, delivery, plain

    def work(who):
        keys = [job.enqueue("", key=who).key for job in (plain, delivery)]
        while any(app.jobs.get(key).state != "done" for key in keys):
            time.sleep(0.01)

    def fork(child):
        if not (pid := os.fork()):
            child()
            sys.exit()  # with the exit handlers and finalizers, which must leave the parent's things alone
        return pid

    def wait(pid):
        assert os.waitpid(pid, 0)[1] == 0

    def outlive():
        app.start()
        os.write(to_parent, b".")
        os.read(from_parent, 1)
        work("child-alone")

    app.start()
    work("before")
    wait(fork(lambda: work("child-not-started")))
    work("after")

    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    pid = fork(outlive)
    os.read(from_child, 1)
    work("both")
    app.stop()
    os.write(to_child, b".")
    wait(pid)
"""


def test_an_app_works_in_parent_and_child_after_a_fork(stage, project):
    project.write(SCRIPT, "forks.py")
    process = project.python("forks.py")
    assert process.wait(40) == 0

    steps = ["before", "child-not-started", "after", "both", "child-alone"]
    keys = [f"{name}:{step}" for name in ("plain", "delivery") for step in steps]
    assert stage.requests() == Counter(keys)
    assert set(stage.states(*keys)) == {"done"}
    assert stage.leases() == {}
    assert "Traceback" not in process.output()


HANDLER = """
    import multiprocessing, time
    from onceper import App

    app = App()
    forking = multiprocessing.get_context("fork")

    @app.job
    def forks(payload: str) -> None:
        ready = forking.Event()
        child = forking.Process(target=lambda: (ready.set(), time.sleep(5)))
        child.start()
        ready.wait()
        child.terminate()
        child.join()
        print("the child ended with", child.exitcode)
"""


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_child_that_a_handler_forks_can_be_terminated(stage, project):
    project.write(HANDLER)
    stage.enqueue("forks:1")
    worker = project.worker()
    stage.reach("done", "forks:1")
    assert "the child ended with -15" in worker.output()
