"""Steady load on PostgreSQL with pruning on: the rate, wait and size each minute, at last under an old transaction."""

import argparse
import time
from contextlib import closing

from bench.sides.ours import Order, fill
from onceper import App
from tests.servers import Postgres
from tests.support import connect, sql


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.steady", description=__doc__)
    parser.add_argument("--rate", type=int, default=3000, help="jobs a second")
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--held", type=int, default=3, help="further minutes, with a transaction left open")
    options = parser.parse_args()
    with Postgres() as server, closing(connect(database := server.new_database())) as old:
        app, calls, sent = App(database, concurrency=100), [0], 0

        @app.job(keep="1m")
        async def work(order: Order) -> None:
            calls[0] += 1

        with app:
            began = time.monotonic()
            for minute in range(1, options.minutes + options.held + 1):
                if minute == options.minutes + 1:
                    old.execute("SELECT pg_current_xact_id()")
                    print("A transaction is left open from here on.")
                before = calls[0]
                while (elapsed := time.monotonic() - began) < 60 * minute:
                    fill(work, due := int(elapsed * options.rate) - sent, sent)
                    sent += due
                    time.sleep(0.05)
                [(size,)] = sql(database, "SELECT pg_total_relation_size('onceper_jobs')")
                status = app.status().jobs["work"]
                print(
                    f"minute {minute}: {(calls[0] - before) / 60:,.0f} jobs/s, the oldest due has waited "
                    f"{status.oldest_due or 0:.2f} s, {status.counts.total():,} rows, {size / 1e6:,.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
