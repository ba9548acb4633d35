"""The leader's pass with a million rules stored: when none is due, and when 100,000 are due at one instant."""

from contextlib import closing

from bench.common import databases, median_ms, stopwatch
from onceper import App
from onceper.engine.scheduling.rules import make_due
from onceper.model.rules import RuleRow
from onceper.testing import Clock
from tests.support import connect, until


def multiply(database, rule, count):
    """Copy a rule in SQL, since creating a million one by one would take minutes."""
    columns = ", ".join("id || '-' || n" if name == "id" else name for name in RuleRow._fields)
    with closing(connect(database)) as connection:
        connection.execute(f"""INSERT INTO onceper_rules ({", ".join(RuleRow._fields)})
            WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count - 1})
            SELECT {columns} FROM onceper_rules, copies WHERE id = '{rule.id}'""")
        connection.commit()


def main():
    for kind, new_database in databases():
        database, clock = new_database(), Clock("2026-10-18T12:00Z")
        app = App(database, zone="Europe/Paris", clock=clock)  # it has no handler, so the jobs stay queued
        multiply(database, app.rules.create("task", {"title": "Weekly report"}, "0 9 * * MON"), 100_000)
        multiply(database, app.rules.create("task", {"title": "Yearly report"}, "@yearly"), 900_000)
        idle = median_ms(lambda app=app: make_due(app.registry.runtime, ()))
        with app, stopwatch() as seconds:
            clock.set("2026-10-19T09:00+02:00")
            until(lambda app=app: app.jobs.counts()["queued"] == 100_000, 120)
        print(f"{kind}: a pass with none due takes {idle:.2f} ms; 100,000 due are queued in {seconds():.1f} s")


if __name__ == "__main__":
    main()
