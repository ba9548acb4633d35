import json
import os
import shlex
import sys
import types
from contextlib import closing
from datetime import UTC, datetime, timedelta

import click
import pytest
from click.testing import CliRunner

from onceper import Permanent, Request, Run
from onceper.cli import main
from onceper.testing import Receiver, run_until, wait
from tests.ops.test_masking import digest_of
from tests.support import connect, sql, until

READERS = ["status", "jobs", "show a:b", "crons", "rules list", "rules get x"]
WRITERS = ["retry a:b", "cancel a:b", "pause", "resume", "prune -y", "enqueue work", "run-now x", "rules pause x"]


@pytest.fixture
def cli(database, app, monkeypatch):
    """Runs a command in this process: from the database alone, or with `code=True` on the test's app."""
    monkeypatch.setitem(sys.modules, "the_app", types.SimpleNamespace(app=app))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("ONCEPER_APP", raising=False)

    def run(*words, code=False, input="", exits=0):
        target = ["--app", "the_app:app"] if code else ["--database", database]
        result = CliRunner().invoke(main, [*target, *words], input=input, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    return run


@pytest.fixture
def monday(app, shop):
    shop.customers += ["refuses", "doubtful"]
    run_until(app, "2026-10-19T08:00+02:00")
    return shop


def commands(group=main, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


def test_each_command_has_an_example_and_json():
    for path, command in commands():
        assert "Example: onceper " in command.help and path[-1] in command.help.partition("Example")[2], path
        assert "--json" in [option.opts[0] for option in command.params] or path[0] in ("run", "demo", "web", "crontab")


@pytest.mark.parametrize("command", READERS + WRITERS)
def test_a_mistyped_database_is_an_error_and_is_not_created(cli, command, database, tmp_path):
    assert "onceper migrate" in cli(*command.split(), "--json", exits=2)["error"]
    assert list(tmp_path.iterdir()) == []
    assert "CREATE TABLE onceper_jobs" in cli("migrate", "--sql")
    assert cli("status", "--json", exits=2)["healthy"] is False


@pytest.mark.parametrize("command", ["replay digest 2026-W42 ann", "replay digest 2026-W42 -y", "run-now purge"])
def test_a_repair_that_runs_the_apps_code_creates_no_database_either(cli, app, shop, command, tmp_path):
    app.cron("@daily", lambda: shop.sent.append("purged"), name="purge")
    assert "onceper migrate" in cli(*command.split(), "--json", code=True, exits=2)["error"]
    assert (list(tmp_path.iterdir()), shop.sent) == ([], [])
    assert "CREATE TABLE onceper_jobs" in cli("migrate", "--sql")


@pytest.mark.parametrize("command", ["enqueue work", "rules create work @daily"])
@pytest.mark.parametrize("name", ["shop/jobs.py", "jobs:app"])
def test_new_work_creates_a_file_with_a_relative_path_only_beside_the_app(project, command, name):
    home = project.folder / "shop"
    home.mkdir()
    source = "from onceper import App\napp = App('jobs.db', zone='UTC')\napp.job(lambda _: None, name='work')"
    project.write(source, "shop/jobs.py")
    path = os.pathsep.join([str(home), *sys.path])
    astray = project.command("--app", name, *command.split(), PYTHONPATH=path)
    assert astray.returncode == 2 and "jobs.db does not exist" in astray.stderr
    assert list(project.folder.rglob("jobs.db")) == []
    project.folder = home
    assert project.command("--app", "jobs:app", *command.split()).returncode == 0
    assert (home / "jobs.db").exists()


def test_the_printed_migration_makes_a_database_that_works(cli, database):
    with closing(connect(database)) as connection:
        getattr(connection, "executescript", connection.execute)(cli("migrate", "--sql"))
    assert cli("migrate", "--json") == {"applied": 0}
    assert cli("status", "--json")["healthy"] is True


def test_status_says_what_to_do_next_and_that_command_works(cli, monday):
    report = cli("status", "--json", code=True, exits=1)
    assert [problem["kind"] for problem in report["problems"]] == ["in_doubt", "failed"]
    assert "digest:doubtful:2026-W43" in cli(*report["problems"][0]["command"].split()[1:])
    assert "digest: 2026-W43 has 2 of 4 done" in cli("status", exits=1)


def test_jobs_filters_and_show_tells_who_did_what(cli, monday):
    for words in ("--state FAILED", "--subject refuses", "--error-class permanent", "--key-prefix digest:ref"):
        assert [job["key"] for job in cli("jobs", *words.split(), "--json")] == ["digest:refuses:2026-W43"]
    assert "There are more" in cli("jobs", "--period", "2026-w43", "--limit", "2")
    assert "did you mean 'digest'" in cli("jobs", "--name", "digets", exits=1)
    assert "No job matches" in cli("jobs", "--subject", "nobody")
    assert "begin so: digest:refuses:2026-W43" in cli("show", "digest:refuses", exits=1)
    cli("retry", "digest:refuses:2026-W43")
    job = cli("show", "digest:refuses:2026-W43", "--json")
    assert [(entry["what"], bool(entry["by"])) for entry in job["history"]] == [("attempt", False), ("retry", True)]
    assert "payload" not in job
    assert cli("show", job["key"], "--payload", "--json")["payload"] == "refuses"


def test_a_bulk_change_says_how_many_and_asks_first(cli, app, monday):
    assert "in doubt" in cli("retry", "digest:doubtful:2026-W43", exits=1)
    for answer in ("", "n\n"):
        assert "Run 1 job again?" in cli("resolve", "--not-happened", "--name", "digest", input=answer, exits=1)
    assert app.jobs.counts("digest")["unknown"] == 1
    cli("resolve", "--happened", "--name", "digest", input="Y\n")
    assert cli("cancel", "--state", "failed", "--yes", "--json")["changed"] == 1
    assert app.jobs.counts("digest") == {"done": 3, "cancelled": 1}
    for words in (["retry"], ["resolve", "a:b"], ["cancel", "a:b", "--name", "digest"]):
        cli(*words, exits=2)


def test_cancel_reaches_a_running_job(cli, app):
    @app.job(if_unknown="retry")
    def endless(payload: None, run: Run) -> None:
        run.cancelled.wait()

    key = endless.enqueue(None).key
    with app:
        until(lambda: app.jobs.get(key).state == "running")
        cli("cancel", key)
        until(lambda: app.jobs.get(key).state == "cancelled")


def test_replay_says_what_it_left_alone_and_asks_before_a_second_send(cli, app, monday):
    monday.customers.append("cy")
    left = {"already done": 2, "in doubt": 1}
    report = cli("replay", "digest", "2026-W43", "--yes", "--json", code=True)
    assert (report["new"], report["retried"], report["left"]) == (1, 1, left)
    assert "as a second send" in cli("replay", "digest", "2026-W43", "ann", "--again", "x", code=True, exits=1)
    assert app.jobs.get("digest:ann:2026-W43:again:x") is None
    assert "has not come" in cli("replay", "digest", "2026-W44", code=True, exits=1)
    assert "is not a period" in cli("replay", "digest", "last week", code=True, exits=2)
    assert "--app" in cli("replay", "digest", "2026-W43", exits=2)


def follow(cli, kind, code):
    """Run the command of the only problem of a kind, and return the command's name."""
    problems = cli("status", "--json", code=code, exits=1)["problems"]
    [command] = [problem["command"] for problem in problems if problem["kind"] == kind]
    words = shlex.split(command)[1:]
    cli(*words, code=code, input="y\n")
    return words[0]


@pytest.mark.parametrize("since", ["each subject was replayed", "those were pruned", "it went daily", "it was removed"])
def test_a_missed_period_clears_by_the_command_that_status_gives(cli, app, make_app, shop, virtual, since):
    wait(app)
    virtual.set("2026-10-27T00:00Z")
    wait(app)
    for customer in shop.customers:
        app.replay("digest", "2026-W43", customer)
    run_until(app, "2027-02-01T00:00Z" if since == "those were pruned" else virtual.now())
    if since.startswith("it "):
        digest = (new := make_app()).job(lambda customer: None, name="digest")
        if since == "it went daily":
            new.fan_out(digest, "0 8 * * *", period="day", name="customers")(lambda period: [])
        wait(new)
    has_code = not since.startswith("it ")
    assert follow(cli, "missed_period", has_code) == ("replay" if since.startswith("each") else "dismiss")
    assert "missed_period" not in [problem.kind for problem in app.status().problems]
    assert sorted(sent for sent in shop.sent if sent[1] == "2026-W43") == [("ann", "2026-W43"), ("bob", "2026-W43")]


def test_the_schedule_of_an_app_that_is_gone_clears_by_the_command_that_status_gives(cli, make_app, virtual):
    virtual.set(datetime.now(UTC) - timedelta(days=2))
    gone, other = make_app(name="gone"), make_app(name="other", clock=None)
    gone.cron("@daily", lambda: None, name="purge")
    other.cron("@yearly", lambda: None, name="sync")
    wait(gone)
    assert cli("status", "--json", exits=1)["problems"][0]["command"] is None  # all may just be down
    with other:
        assert follow(cli, "missed_tick", code=False) == "retire"
        cli("status")


def test_dry_run_reads_the_expected_subjects_as_people_type_them(cli, shop, tmp_path):
    file = tmp_path / "expected.txt"
    file.write_bytes("\ufeffann\r\n\r\n\tbob ".encode())
    cli("dry-run", "digest", "2026-W50", "--expect", str(file), code=True)
    file.write_text("")
    assert "extra: bob" in cli("dry-run", "digest", "2026-W50", "--expect", str(file), code=True, exits=1)
    file.write_text("ann", "utf-16")
    assert "not UTF-8" in cli("dry-run", "digest", "2026-W50", "--expect", str(file), code=True, exits=2)


def test_dry_run_shows_values_only_when_asked_to_reveal_them(cli, app):
    digest_of(app, Request("https://example.com/", json={"pwd": "SECRET"}))
    words = ["dry-run", "digest", "2026-W50", "--show", "1"]
    assert '{"pwd": "***"}' in cli(*words, code=True)
    assert "SECRET" in cli(*words, "--reveal", code=True)


def test_an_error_in_the_users_code_is_one_line_with_its_place(cli, app, shop):
    app.cron("@daily", lambda: 1 / 0, name="purge")
    shop.customers = None
    cli("migrate")
    for words, exits in [("run-now purge", 1), ("dry-run digest 2026-W43", 2)]:
        [line] = cli(*words.split(), code=True, exits=exits).splitlines()
        assert "tests/ops/" in line


def test_crons_and_run_now_work_from_the_database_alone(cli, make_app):
    worker, runs = make_app(clock=None), []
    worker.cron("@yearly", lambda: runs.append(1), name="purge")
    with worker:
        key = cli("run-now", "purge", "--json")["key"]
        until(lambda: worker.jobs.get(key).state == "done")
    [cron] = cli("crons", "--json")
    assert (runs, cron["last_outcome"], cron["zone"]) == ([1], "done", "Europe/Paris")
    assert "no live worker" in cli("run-now", "purge", exits=1)


def test_check_lists_the_mistakes_and_opens_nothing(cli, app, tmp_path):
    app.cron("61 * * * *", lambda: None, name="a")
    assert "61 is out of range" in cli("check", code=True, exits=1)
    assert list(tmp_path.iterdir()) == []


def test_next_marks_clock_changes(cli):
    def notes(spec, after):
        return [run["note"] for run in cli("next", spec, "--zone", "Europe/Paris", "--after", after, "--json")["runs"]]

    assert "jumps forward 1h" in notes("30 2 * * *", "2027-03-27T12:00Z")[0]
    assert [note and note.split()[-1] for note in notes("30 * * * *", "2026-10-24T23:00Z")][:4] == [
        *(None, "first", "second", None)
    ]
    assert "out of range" in cli("next", "61 * * * *", exits=2)


def test_enqueue_and_rules_work_from_the_database_alone(cli, app, shop):
    wait(app)
    assert [cli("enqueue", "digest", '"ann"', "--key", "k", "--json")["created"] for _ in range(2)] == [True, False]
    assert "Invalid JSON" in cli("enqueue", "digest", "{oops", exits=2)
    assert "not a valid str" in cli("enqueue", "digest", "12", code=True, exits=2)
    rule = cli("rules", "create", "digest", "@daily", "--zone", "UTC", "--payload", "-", "--json", input='"bob"')["id"]
    assert cli("rules", "update", rule, "--schedule", "@weekly", "--json")["schedule"].endswith("@weekly")
    assert [cli("rules", word, rule, "--json")["state"] for word in ("pause", "resume")] == ["paused", "active"]
    assert cli("show", cli("rules", "run-now", rule, "--json")["key"], "--payload", "--json")["payload"] == "bob"
    assert rule in cli("rules", "list")
    cli("rules", "delete", rule)
    cli("rules", "get", rule, exits=1)


def test_pause_and_resume(cli, monday):
    assert [pause["activity"] for pause in cli("pause", "digest", "--json")["pauses"]] == ["scheduling", "working"]
    assert "paused: scheduling of digest" in cli("resume", "digest", "--working")
    said = cli("resume")
    assert said.startswith("Nothing changed. Still paused: the scheduling of digest.\n")
    assert said.endswith("To end those: onceper resume digest\n")
    assert cli("resume", "digest") == "Resumed the scheduling of digest.\n"


def test_one_subject_is_enqueued_for_paused_shown_and_resumed(cli, app, monday):
    cli("pause", "digest", "--subject", "ann")
    for key, priority in {"low": "-1", "high": "5"}.items():
        cli("enqueue", "digest", f'"{key}"', "--key", key, "--subject", "ann", "--priority", priority, code=True)
    cli("enqueue", "digest", '"x"', "--priority", "101", exits=2)
    wait(app)
    shown = cli("subject", "ann", "--period", "2026-10", code=True)
    assert "its subject is paused" in shown and "2026-W43  2026-10-19  2026-10-25  digest  done" in shown
    assert cli("subject", "refuses", "--not-done", "--json", code=True)["periods"][0]["outcome"] == "failed"
    assert cli("resume", "digest", "--subject", "ann") == "Resumed the subject ann under digest.\n"
    wait(app)
    assert [cli("show", f"digest:{key}", "--json")["priority"] for key in ("low", "high")] == [-1, 5]
    assert cli("subject", "ann", "--json")["names"][0]["counts"] == {"done": 3}


def test_an_origin_is_filtered_by_and_its_rest_is_ended(cli, app):
    with Receiver(script=lambda request: 500) as receiver:
        hook = app.delivery(lambda event: Request(receiver.url), name="hook", allow_private=True)
        for number in range(6):
            hook.enqueue(number)
            wait(app)
        assert len(cli("jobs", "--origin", receiver.url, "--state", "unknown", "--json")) == 5
        assert cli("jobs", "--origin", "https://elsewhere.test", "--json") == []
        assert cli("resume", "hook", "--origin", receiver.url) == "Ended 1 rest.\n"
        wait(app)
        assert len(receiver.requests) == 6


def test_a_threshold_is_set_for_one_name(cli, app, shop):
    shop.digest.enqueue("refuses")
    wait(app)
    cli("status", "--of", "customers:failed=5", code=True, exits=1)
    cli("status", "--of", "digest:failed=5", code=True)
    assert "failed" in cli("status", "--of", "digest:faild=5", exits=2)


def test_prune_counts_and_asks(cli, app, shop, virtual):
    shop.digest.enqueue("ann")
    wait(app)
    virtual.advance("8d")
    assert "Delete 1 job for good?" in cli("prune", code=True, exits=1)
    assert cli("prune", "--yes", "--json", code=True) == {"pruned": 1}


def test_stored_text_cannot_steer_the_terminal(cli, app, database):
    @app.job(name="[red]work\u202e")
    def work(payload: str) -> None:
        raise Permanent("\x1b]0;title\x07[/bold]\x9b2J\r")

    key = work.enqueue("\x9b2J").key
    wait(app)
    sql(database, "UPDATE onceper_jobs SET error_class = error")
    output = cli("show", key, "--payload") + cli("jobs", "--payload") + cli("status", exits=1)
    assert not set(output) & set("\x1b\x07\x9b\r\u202e")
    assert "[red]work" in output
    assert "[/bold]" in output


def test_a_rules_overlap_is_set_and_shown_by_the_command(cli, shop):
    words = ["rules", "create", "digest", "@daily", "--payload", '"ann"', "--no-overlap", "--json"]
    rule = cli(*words, code=True)
    assert (rule["overlap"], rule["attempts"]) == (False, None)
    assert "overlap" in cli("rules", "update", rule["id"], "--attempts", "2")
    assert cli("rules", "update", rule["id"], "--overlap", "--json")["overlap"] is True
