"""Each page, the searches and /metrics, with a million finished jobs, 100,000 waiting and 100,000 subjects.

It exits 1 if one is slow. A figure is the median of seven requests through the ASGI app, with no socket and no worker.
"""

import sys
from contextlib import closing
from datetime import datetime, timedelta

from starlette.testclient import TestClient

from bench.common import databases, median_ms
from onceper import App
from onceper.testing import Clock
from onceper.web import dashboard
from tests.support import connect

LIMIT_MS = 500
MONDAY = datetime.fromisoformat("2026-10-19T08:00Z")
WEEKS, CUSTOMERS, ORDERS, HOOKS, TICKS, WAITING = 6, 100_000, 240_000, 150_000, 10_000, 100_000

# Each with a text that the reply must hold, so that an empty or failed page is not what gets timed.
PAGES = {
    "/": "digest",
    "/?span=7d": "digest",
    "/periods": "2026-W43",
    "/periods?job=digest": "2026-W37",
    "/periods?subject=customer-482": "2026-W37",
    "/periods?subject=customer-482&period=2026-09": "2026-W38",
    "/periods?subject=whale": "hook:event-",  # it has half of the hooks
    "/periods?subject=nobody": "2026-W37",
    "/periods?period=2026-09": "2026-W38",
    "/find?q=customer-482": "2026-W37",
    "/find?q=customer-4x": "No key",
    "/find?q=order-1x": "No key",
    "/find?q=customer-": "customer-",
    "/inbox": "http_403",
    "/jobs?subject=whale": "hook:event-",
    "/jobs?period=2026-09": "customer-",
    "/jobs?name=hook&origin=https://host-7.test&state=failed": "hook:event-",
    "/jobs?name=hook&origin=https://host-7.test": "hook:event-",
    "/jobs?name=hook&state=failed&error_class=http_403&line=1": "hook:event-",
    "/jobs/ask?action=cancel&name=digest&state=queued": "Cancel",
    "/api/subjects/customer-482": "2026-W37",
    "/job?key=digest:customer-482:2026-W40": "customer-482",
    "/crons": "purge",
    "/rules": "rule-1",
    "/workers": "Workers",
    "/jobs": "customer-",
    "/jobs?page=40": "customer-",
    "/jobs?state=done": "customer-",
    "/jobs?state=failed": "http_403",
    "/jobs?state=unknown": "timeout",
    "/jobs?name=digest&period=2026-W38": "customer-",
    "/jobs?error_class=http_403": "customer-",
    "/jobs?error_class=http_429": "customer-",  # rare, among the waiting
    "/jobs?error_class=nothing_to_send": "customer-",  # rare, among the done
    "/jobs?q=customer-482": "customer-482",
    "/jobs?q=receipt:order-123456": "order-123456",
    "/jobs?q=customer-4": "customer-4",  # half typed: 90,000 match
    "/jobs?q=customer": "customer-",  # most match
    "/jobs?q=order-1": "order-1",  # 111,000 match, all of them old
    "/jobs?q=customer&name=digest&period=2026-W37": "customer-",
    "/jobs?name=digest&period=2026-W37&error_class=http_403": "customer-",
    "/jobs?q=customer&state=failed": "customer-",
    "/jobs?q=nobody": "nobody",
    "/jobs/ask?action=retry&name=digest&state=failed": "Retry",
    "/api/status": "digest",
    "/api/jobs?subject=customer-482": "2026-W37",
    "/metrics": "digest",
    "/healthz": "ok",
}


def insert(connection, count, **columns):
    """`count` jobs, each column an SQL expression of n."""
    connection.execute(f"""INSERT INTO onceper_jobs ({", ".join(columns)})
        WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        SELECT {", ".join(map(str, columns.values()))} FROM numbers""")


def of(name, kind, at):
    return {"name": f"'{name}'", "lane": f"'{name}:1'", "kind": f"'{kind}'", "created_at": at, "run_at": at}


def subjects(tick):
    period = f"{tick:%G-W%V}"
    return of("digest", "subject", tick.timestamp()) | {
        "key": f"'digest:customer-' || n || ':{period}'",
        "subject": "'customer-' || n",
        "payload": """'"customer-' || n || '"'""",
        "period": f"'{period}'",
        "zone": "'UTC'",
        "tick": tick.timestamp(),
    }


def ended(at):
    """One in a hundred failed, and one in a thousand is in doubt."""
    return {
        "state": "CASE WHEN n % 100 = 7 THEN 'failed' WHEN n % 1000 = 9 THEN 'unknown' ELSE 'done' END",
        "error_class": """CASE WHEN n % 100 = 7 THEN 'http_403' WHEN n % 1000 = 9 THEN 'timeout'
            WHEN n = 5 THEN 'nothing_to_send' END""",
        "doubt_since": f"CASE WHEN n % 1000 = 9 THEN {at} END",
        "attempt": 1,
        "started_at": at,
        "finished_at": f"{at} + 0.01",
    }


def fill(database):
    now = MONDAY.timestamp()
    with closing(connect(database)) as connection:
        for weeks in range(WEEKS, 0, -1):
            tick = MONDAY - timedelta(weeks=weeks)
            insert(connection, CUSTOMERS, **subjects(tick), **ended(f"{tick.timestamp()} + n * 0.01"))
        at = f"{now - 60 * 86400} + n * 10"
        insert(connection, ORDERS, key="'receipt:order-' || n", **of("receipt", "keyed", at), **ended(at))
        whose = {
            "subject": "CASE WHEN n % 2 = 0 THEN 'whale' ELSE 'customer-' || (n % 99991) END",
            "origin": "'https://host-' || (n % 1009) || '.test'",
        }
        insert(connection, HOOKS, key="'hook:event-' || n", **of("hook", "keyed", at), **whose, **ended(at))
        at = f"{now - 14 * 86400} + n * 60"
        insert(connection, TICKS, key="'purge:' || (100000 + n)", tick=at, **of("purge", "cron", at), **ended(at))
        due = subjects(MONDAY) | {"lane": "'digest:1:turns'"}
        insert(connection, WAITING, **due, error_class="CASE WHEN n % 20000 = 0 THEN 'http_429' END")
        connection.execute(f"""INSERT INTO onceper_minutes
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 7 * 24 * 60)
            SELECT {int(now // 60)} - n, 100, 2000, 97, 2, 1 FROM numbers""")
        connection.commit()
    if database.startswith("postgresql:"):
        with connect(database, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")  # as autovacuum would have, over these weeks


def shop(database):
    app = App(database, zone="UTC", clock=Clock(MONDAY + timedelta(minutes=1)))
    receipt = app.job(lambda order: None, name="receipt")
    digest = app.job(lambda customer: None, name="digest")
    app.fan_out(digest, "0 8 * * MON", period="week", name="customers")(lambda period: [])
    app.cron("@every 1m", lambda: None, name="purge")
    for number in range(100):
        app.rules.create(receipt, number, "@daily", key=f"rule-{number}")
    return app


def measure(database):
    app = shop(database)
    fill(database)
    counts = app.jobs.counts()
    assert (counts["queued"], counts.total()) == (WAITING, 1_000_000 + WAITING)
    with TestClient(dashboard(app, token="bench"), headers={"Authorization": "Bearer bench"}) as client:
        for path, text in PAGES.items():
            response = client.get(path)
            assert response.status_code == 200 and text in response.text, (path, response.text[-500:])
        figures = {path: median_ms(lambda path=path: client.get(path), 7) for path in PAGES}
    app.stop()
    return figures


def main():
    results = {kind: measure(new_database()) for kind, new_database in databases()}
    print(f"{'ms':50}", *(f"{kind:>10}" for kind in results))
    for path in PAGES:
        print(f"{path:50}", *(f"{figures[path]:10.0f}" for figures in results.values()))
    return any(ms >= LIMIT_MS for figures in results.values() for ms in figures.values())


if __name__ == "__main__":
    sys.exit(main())
