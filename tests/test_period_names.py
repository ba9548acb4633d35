"""A period is named by its label, by `current` or `previous`, or by a date inside it."""

from datetime import date

import pytest

from onceper import InvalidInput
from onceper.testing import run_until
from tests.support import at
from tests.test_fan_outs import Digest


def test_each_name_works_in_a_replay_a_dry_run_and_a_filter(make_app):
    Digest(app := make_app())
    run_until(app, "2026-11-01T22:30Z")
    without_code = make_app()
    names = {
        "2026-W44": ["current", " Current ", "2026-11-01", date(2026, 10, 26), at("2026-10-25T23:30Z")],
        "2026-W43": ["previous", "2026-10-25", "2026-w43"],
    }
    for name, label in [(one, week) for week in names for one in names[week]]:
        assert app.dry_run("digest", name).period == app.ops.replay("digest", name).period == label
        for jobs in (app.jobs, without_code.jobs):
            assert {job.key for job in jobs.list(name="digest", period=name)} == {
                f"digest:ada:{label}",
                f"digest:bob:{label}",
            }
            assert jobs.counts(period=name) == {"done": 3}
    app.clock.advance("1h")  # it is Monday in Paris, and not yet in UTC
    assert app.dry_run("digest", "current").period == "2026-W45"


def test_a_name_that_could_mean_two_periods_or_none_is_refused(app):
    with pytest.raises(InvalidInput, match="there is no fan-out"):
        app.jobs.cancel(period="current")
    Digest(app)
    app.fan_out(app.job(lambda account: None, name="bill"), "@monthly", period="month", name="accounts")(lambda _: [])
    with pytest.raises(InvalidInput, match="could mean 2026-10 or 2026-W42: name the job"):
        app.jobs.cancel(period="current")
    with pytest.raises(InvalidInput, match="or current, previous or a date"):
        app.replay("digest", "November")
    assert app.jobs.list(name="bill", period="current") == []
