import signal
from collections import Counter

from tests.processes.stage import logged, stop


def test_sigterm_waits_for_the_runs_takes_no_more_and_exits_0(stage):
    keys = ["plain:1", "delivery:1"]
    answer = stage.hold(*keys)
    stage.enqueue(*keys)
    worker = stage.worker()
    stage.arrived(*keys)
    worker.terminate()
    logged(worker, "waits up to 25s for 2 runs")
    stage.enqueue("plain:late")
    stage.outlast_lease()
    assert worker.poll() is None
    answer.set()

    assert worker.wait(20) == 0
    assert stage.states(*keys, "plain:late") == ["done", "done", "queued"]
    assert stage.requests() == Counter(keys)
    assert stage.leases() == {}


def test_a_second_signal_ends_the_wait(stage):
    keys = ["plain:1", "delivery:1"]
    stage.hold(*keys)
    stage.enqueue(*keys)
    worker = stage.worker("--timeout", "1h")
    stage.arrived(*keys)
    worker.terminate()
    logged(worker, "stopping")
    worker.send_signal(signal.SIGINT)

    assert worker.wait(20) == 0
    assert stage.states(*keys) == ["unknown", "unknown"]
    assert (stage.jobs.get("plain:1").error_class, stage.leases()) == ("stopped", {})
    assert "Traceback" not in worker.output()


def test_a_thread_that_outlasts_stop_after_stop_is_handed_back_each_time_and_never_counts_as_lost(stage):
    keys = [f"repeatable:{number}" for number in range(3)]
    stage.enqueue(*keys)
    for deploy in range(1, 5):
        stage.hold(*keys)
        worker = stage.worker("--timeout", "0s", LEASE="60")
        stage.arrived(*keys * deploy)
        stop(worker)
        assert (stage.states(*keys), stage.leases()) == (["queued"] * 3, {})
    stage.worker()
    stage.reach("done", *keys)
