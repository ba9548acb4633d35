import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from onceper import App, OnceperError
from onceper.crontab import commands
from onceper.crontab.table import read
from onceper.web import dashboard
from tests.support import sql, until

EXAMPLE = Path(__file__).parents[2] / "examples/crontab/example.crontab"
STUBBORN = "(trap '' TERM; exec sleep 300) & echo $! > pid.new; mv pid.new pid; echo begun; wait"


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def start(project, text, *options, database="jobs.db", file="tab"):
    project.write(f"HOME={project.folder}\n{text}\n", file)
    process = project.python("-m", "onceper", "--database", database, "crontab", file, "--zone", "UTC", *options)
    until(lambda: " started on " in process.output() or process.poll() is not None)
    assert process.poll() is None, process.output()
    return process


@pytest.fixture
def run(tmp_path):
    """Runs one command through an app, and returns its record."""
    app = commands.CrontabApp("tab", tmp_path / "jobs.db", zone="UTC")

    def run(command, above="", **options):
        text = f"HOME={tmp_path}\n{above}\n# onceper: name=it\n@yearly {command}\n"
        app.add_lines(read(text.encode(errors="surrogateescape")), **options)
        try:
            app.run_cron("it")
        except (OnceperError, TimeoutError):
            assert app.jobs.list()[0].state == "failed"
        return app.jobs.list()[0]

    run.app = app
    yield run
    app.stop(0)


def test_two_hosts_run_each_tick_once_and_only_their_own_lines(project, database):
    shared = ['@every 1s echo "$ONCEPER_KEY" >> ticks'] * 2 + ["@reboot echo up >> boots"]
    own = "@every 1s echo $PPID >> own"
    one = start(project, "\n".join([*shared, own]), database=database)
    until(lambda: lines(project.folder / "boots"))
    other = start(project, "\n".join(shared[::-1]), database=database, file="other")
    seen = len(lines(project.folder / "ticks"))
    until(lambda: len(lines(project.folder / "ticks")) >= seen + 6 and len(lines(project.folder / "boots")) > 1)
    for process in (one, other):
        process.terminate()
    assert [one.wait(), other.wait()] == [0, 0]
    ticks = lines(project.folder / "ticks")
    assert len(ticks) == len(set(ticks)) and len({key.partition(":")[0] for key in ticks}) == 2
    assert lines(project.folder / "boots") == ["up", "up"]
    assert set(lines(project.folder / "own")) == {str(one.pid)}
    assert ">>" not in str([sql(database, f"SELECT * FROM onceper_{name}") for name in ("jobs", "schedules")])
    job = App(database).jobs.get(ticks[-1])
    assert (job.state, [entry.exit_status for entry in job.attempts]) == ("done", [0])


def test_a_command_gets_the_environment_and_input_that_cron_gives(run, tmp_path, monkeypatch):
    monkeypatch.setenv("ONCEPER_DATABASE_URL", "postgresql://me:hunter2@db/jobs")
    job = run("env > env; pwd; cat%a%b\udce9", "A = 'x y '", passed={"B": "1"})
    env = dict(line.split("=", 1) for line in lines(tmp_path / "env"))
    names = {name for name in env if not name.startswith("LC_")} - {"LANGUAGE", "PWD", "SHLVL", "_"}
    assert names == {"A", "B", "HOME", "LANG", "LOGNAME", "ONCEPER_KEY", "PATH", "SHELL", "USER"}
    assert (env["A"], env["PATH"], env["ONCEPER_KEY"]) == ("x y ", "/usr/bin:/bin", job.key)
    assert (job.state, job.attempts[0].output) == ("done", f"{tmp_path}\na\nb\ufffd")


@pytest.mark.parametrize(
    ("workers", "above", "expected"),
    [
        ({}, "", "C.UTF-8,"),
        ({"LANG": "en_GB.UTF-8", "LC_ALL": "C"}, "", "en_GB.UTF-8,C"),
        ({"LANG": "en_GB.UTF-8", "LC_ALL": "C"}, "LANG=POSIX", "POSIX,"),
    ],
)
def test_a_command_gets_a_locale(run, monkeypatch, workers, above, expected):
    for name in ("LANG", "LC_ALL"):
        monkeypatch.setenv(name, workers.get(name, ""))
    assert run('echo "$LANG,$LC_ALL"', above).attempts[0].output == expected


def test_a_failure_shows_its_status_and_a_safe_tail(run, project):
    noise = r"yes | head -c 50000000; printf '\033]0;title\007\377\000<b>\n'"
    job = run(f"{noise}; echo $API_TOKEN https://h.example/hunter2 >&2; exit 3", "API_TOKEN=hunter2")
    assert (job.error_class, job.error) == ("exit_3", "exit status 3: *** https://h.example")
    assert len(job.attempts[0].output) < 4200
    shown = project.command("--database", "jobs.db", "show", job.key).stdout
    client = TestClient(dashboard(run.app, token="t" * 32), headers={"Authorization": "Bearer " + "t" * 32})
    page = client.get("/job", params={"key": job.key}).text
    assert "Exit status 3" in page and "&lt;b&gt;" in page and "attempt 1: exit status 3" in shown
    for text in (shown, page):
        assert "earlier bytes are left out" in text and r"\x1b]0;title\x07" in text
        assert "\x1b" not in text and "hunter2" not in text


def test_a_signal_is_named(run):
    job = run("kill -9 $$")
    assert (job.error_class, job.attempts[0].exit_status) == ("signal_9", 137)


def test_a_timeout_ends_the_whole_group_and_keeps_the_output(run, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "TERM_SECONDS", 0.1)
    job = run(STUBBORN, timeout=1)
    assert (job.error_class, job.attempts[0].output) == ("timeout", "begun")
    until(lambda: not alive(lines(tmp_path / "pid")[0]))


def test_a_background_process_neither_holds_the_run_nor_dies_of_its_end(run, tmp_path):
    os.mkfifo(tmp_path / "go")
    job = run("(read go < go; seq 100000 && echo lived > after) & echo begun")
    (tmp_path / "go").write_text("go\n")
    assert job.state == "done" and job.attempts[0].output.startswith("begun\n[a process that it started")
    until(lambda: lines(tmp_path / "after"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_command_overlaps_nothing_and_ends_with_its_worker(project, number):
    worker = start(project, f"@every 1s {STUBBORN}", "--stop-timeout", "0")
    [pid] = until(lambda: lines(project.folder / "pid"))
    until(lambda: "the previous run is still running" in worker.output())
    assert alive(pid) and lines(project.folder / "pid") == [pid]
    worker.send_signal(number)
    worker.wait()
    until(lambda: not alive(pid))
    if number == signal.SIGTERM:
        [job] = App(project.folder / "jobs.db").jobs.list(state="failed")
        assert (job.error_class, job.attempts[0].output) == ("stopped", "begun")


def test_a_drain_on_two_processes_runs_what_is_due_once(project):
    project.write(
        f"HOME={project.folder}\n@reboot echo up >> ran\n@every 59m echo $ONCEPER_KEY >> ran; exit 4\n", "tab"
    )
    done = project.command("--database", "jobs.db", "crontab", "tab", "--drain", "--processes", "2")
    ran = lines(project.folder / "ran")
    assert done.returncode == 1 and "exit status 4" in done.stderr, done.stderr
    assert ran.count("up") == 1 and len(ran) == len(set(ran)) > 1


def test_one_refused_line_stops_all_before_anything_runs(project):
    project.write(f"@reboot touch {project.folder}/ran\n61 * * * * true\n", "tab")
    ran, checked = (project.command("--database", "jobs.db", "crontab", "tab", *more) for more in ([], ["--check"]))
    assert (ran.returncode, checked.returncode) == (2, 1)
    assert "line 2: minute: 61" in ran.stderr and "line 2: refused: minute: 61" in checked.stdout
    assert [path.name for path in project.folder.iterdir()] == ["tab"]


def test_the_example(project):
    checked = json.loads(project.command("crontab", str(EXAMPLE), "--check", "--json").stdout)
    assert [line["description"].split()[0] for line in checked["lines"]] == ["Once", "Every", "At", "Never"]
    worker = project.python("-m", "onceper", "--database", "jobs.db", "crontab", str(EXAMPLE))
    until(lambda: " started on " in worker.output())
    job, *_ = until(lambda: App(project.folder / "jobs.db").jobs.list(name="greet", state="done"))
    assert f"for {job.key}" in project.command("--database", "jobs.db", "show", job.key).stdout
