"""An app with something on every page, in which each text that a user can choose is hostile."""

from onceper import Permanent, Run, Unknown
from onceper.testing import run_until

MARKUP = "\"'><img src=x class=planted></title></pre>"
ODD = f"a/../b?c=1&d#e%2F+ é雪 {MARKUP}"
JOB, DIGEST, CRON = f"job {ODD}", f"digest {ODD}", f"cron {ODD}"
SECRET = f"private {MARKUP}"


def fill(app):
    @app.job(name=JOB)
    def job(payload: str, run: Run) -> None:
        raise (Unknown if "doubt" in run.key else Permanent)(f"error {MARKUP}")

    @app.job(name=DIGEST)
    def digest(customer: str) -> None:
        if customer == ODD:
            raise Permanent(f"error {MARKUP}")

    app.fan_out(digest, "0 8 * * MON", period="week", name=f"list {ODD}")(lambda period: [ODD, "ann"])
    app.cron("@daily", lambda: None, name=CRON)
    app.start()
    job.enqueue(SECRET, key=ODD)
    job.enqueue(SECRET, key=f"doubt {ODD}")
    app.rules.create(job, SECRET, "0 7 * * *", key=f"rule {ODD}")
    run_until(app, "2026-10-19T09:00:00+02:00")
    app.replay(digest, "2026-W43", "ann", again=MARKUP)
    app.jobs.retry(f"{JOB}:{ODD}", by=f"operator {MARKUP}")
    run_until(app, "2026-10-19T09:01:00+02:00")
    app.pause(CRON, scheduling=True, by=MARKUP)
