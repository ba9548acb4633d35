import argparse
import gc
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.run import run


def listed(counts):
    return f"{counts.total():,} ({', '.join(f'{name} {count:,}' for name, count in sorted(counts.items()))})"


parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--database", choices=["sqlite", "postgres", "pgbouncer"], required=True)
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--deliveries", type=int, required=True, help="at least so many")
parser.add_argument(
    "--rounds", type=int, required=True, help="each fault strikes once in each; a deploy, in every other"
)
options = parser.parse_args()
if min(options.deliveries, options.rounds) < 1:
    parser.error("--deliveries and --rounds must be 1 or more")

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers and servers are ended too
gc.set_threshold(700, 10, 1000)  # A full collection over a large ledger would stall the receiver for seconds.
folder, began = Path(tempfile.mkdtemp(prefix="onceper-chaos-")), time.monotonic()
print(f"{options.database}, seed {options.seed}. Logs and evidence stay in {folder} if a promise is broken.")
report = run(
    options.database, folder, seed=options.seed, deliveries=options.deliveries, rounds=options.rounds, say=print
)
print(f"deliveries: {listed(report.deliveries)}, in {report.requests:,} requests and {time.monotonic() - began:.0f} s")
print(f"faults: {listed(report.faults)}")
print(f"cron ticks: {listed(report.ticks)}")
print(f"unknown, and resolved from the ledger: {report.resolved.total():,} ({report.resolved[True]:,} had happened)")
print(
    f"dismissed: {report.dismissed:,}; pruned: {report.pruned:,}; retried after losing three workers: {report.suspects}"
)
print(f"slowest return of the workers: {report.slowest_return:.1f} s")
print("duplicates from a freeze just before the first byte:", len(report.frozen_window), *report.frozen_window)
print("duplicates from a receiver that stalled past `settle`:", len(report.stalled_receiver), *report.stalled_receiver)
for promise, keys in report.broken.items():
    print(f"BROKEN, {len(keys):,} {promise}: {', '.join(keys[:10])}")
if report.broken:
    sys.exit(1)
print(f"No {'other ' * bool(report.frozen_window + report.stalled_receiver)}duplicate, none lost, none stuck.")
shutil.rmtree(folder)
