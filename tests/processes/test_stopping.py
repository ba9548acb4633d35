import signal
from collections import Counter

from tests.processes.stage import logged


def test_sigterm_waits_for_the_runs_takes_no_more_and_exits_0(stage):
    keys = ["plain:1", "delivery:1"]
    answer = stage.hold(*keys)
    stage.enqueue(*keys)
    worker = stage.worker()
    stage.arrived(*keys)
    worker.terminate()
    logged(worker, "waits up to 30s for 2 runs")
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
    assert stage.states(*keys) == ["running", "unknown"]  # a thread cannot be cancelled, so its lease must lapse
    assert "still running after stop, and keeping its lease: plain:1" in worker.output()
    assert "Traceback" not in worker.output()
