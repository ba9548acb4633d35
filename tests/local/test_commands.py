"""A local fan-out on the real clock, through the command."""

import json
from datetime import UTC, datetime

from tests.support import sql, until

JOBS = """
    import os, signal
    from pathlib import Path
    from onceper import App, Subject

    app = App("jobs.db", zone="UTC", lease="1s")

    @app.job
    def digest(customer: str):
        pass

    @app.fan_out(digest, "59 23 31 12 *", period="year", local=True, relist="0.3s")
    def customers(period):
        for name in Path("customers.txt").read_text().split():
            if name == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            yield Subject(name, "Etc/GMT+12" if name != "bad" else "Mars")
    """


def test_a_killed_listing_withdraws_nobody_and_the_commands_show_local_times(project):
    def set_customers(text):
        (project.folder / "next.txt").write_text(text)
        (project.folder / "next.txt").replace(project.folder / "customers.txt")

    def states():
        jobs = f"SELECT subject, state FROM onceper_jobs WHERE kind = 'subject' AND period = '{year}'"
        return dict(sql(str(project.folder / "jobs.db"), jobs))

    year = datetime.now(UTC).year
    project.write(JOBS)
    project.env["ONCEPER_APP"] = "jobs:app"
    set_customers("ada bob")
    worker = project.worker()
    until(lambda: len(states()) == 2)
    set_customers("ada kill bob")
    assert worker.wait(30) == -9
    assert states() == {"ada": "queued", "bob": "queued"}

    set_customers("ada bad")
    local_time = f"{year}-12-31 23:59 Etc/GMT+12"
    shown = project.command("dry-run", "digest", f"{year}-06-01")
    assert (shown.returncode, local_time in shown.stdout, "bad would fail" in shown.stdout) == (1, True, True)
    [job] = json.loads(project.command("jobs", "--subject", "ada", "--period", f"{year}-06-01", "--json").stdout)
    assert job["local_tick"] == f"{year}-12-31T23:59:00-12:00"

    set_customers("ada")
    project.worker()
    until(lambda: states() == {"ada": "queued", "bob": "cancelled"})
    assert local_time in project.command("show", job["key"]).stdout
