from datetime import timedelta

import pytest

from onceper.crontab.table import account, read
from onceper.schedule import parse
from tests.support import at

CLEAN = """# nightly
A = "two words "
CRON_TZ=Europe/Paris
# onceper: name=report timeout=5m
0 7 * jan-jun Mon  bin/report # part of the command
@every 1h30m cat%one%two \\% three
@reboot /bin/true
0 0 31 2 * date +\\%F
"""


def table(text, **options):
    return read(text.encode(), **{"zone": "UTC"} | options)


def runs(when, start, count, zone="UTC"):
    stored = str(table(f"{when} true\n", zone=zone).lines[0].schedule)
    schedule, found = parse(stored), [at(start)]
    assert str(schedule) == stored
    for _ in range(count):
        found.append(schedule.next(found[-1]))
    return found[1:]


def test_a_file_is_read_as_cron_reads_it():
    found = table(CLEAN)
    report, cat, boot, off = found.lines
    assert found.refusals == []
    assert (report.name, report.timeout, report.command) == ("report", 300, "bin/report # part of the command")
    assert (report.variables["A"], str(report.schedule)) == ("two words ", "CRON_TZ=Europe/Paris 0 7 * JAN-JUN MON")
    assert (cat.command, cat.input, cat.timeout) == ("cat", "one\ntwo % three\n", None)
    assert (boot.at_start, off.at_start, off.schedule, off.command) == (True, False, None, "date +%F")


@pytest.mark.parametrize(
    "typed",
    [CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN.rstrip(), CLEAN.replace("0 7 * jan", " \t0\t7  *\tJAN")],
    ids=["crlf", "bom", "no last newline", "tabs"],
)
def test_how_it_was_saved_changes_nothing(typed):
    assert table(typed).lines == table(CLEAN).lines


@pytest.mark.parametrize(
    ("when", "days", "words"),
    [
        ("0 0 */2 * MON", ["10-05", "10-19", "11-09"], "31st of the month, but only if that is a Monday"),
        ("0 0 1-31/2 * MON", ["10-03", "10-05", "10-07"], "and also on every Monday"),
        ("0 0 13 * */5", ["11-13", "12-13", "06-13"], "but only if that is a Sunday or a Friday"),
        ("0 0 1,* * MON", ["10-02", "10-03", "10-04"], "Every day at 00:00"),
        ("0 0 */45 * *", ["11-01", "12-01", "01-01"], "on the 1st of the month"),
    ],
)
def test_the_day_fields_keep_the_meaning_that_cron_gives_them_once_stored(when, days, words):
    assert [f"{run:%m-%d}" for run in runs(when, "2026-10-01T12:00Z", 3)] == days
    assert parse(str(table(f"{when} true\n").lines[0].schedule)).describe().endswith(words)


def test_a_star_that_begins_the_minute_or_the_hour_follows_the_clock():
    autumn, spring = "2026-10-24T23:59Z", "2026-03-28T23:30Z"
    assert runs("*/30 2 * * *", autumn, 4, "Europe/Paris")[-1] == at("2026-10-25T01:30Z")
    assert runs("0,30 2 * * *", autumn, 3, "Europe/Paris")[-1] == at("2026-10-26T01:00Z")
    assert runs("0 */2 * * *", spring, 1, "Europe/Paris") == [at("2026-03-29T04:00+02:00")]
    assert runs("0 2 * * *", spring, 1, "Europe/Paris") == [at("2026-03-29T03:00+02:00")]
    first, second = runs("*/90 * * * *", autumn, 2)
    assert (first.minute, second - first) == (0, timedelta(hours=1))


@pytest.mark.parametrize("when", ["0 0 30 2 *", "0 0 31 4,6 *", "0 0 31 2 */2"])
def test_a_line_that_can_never_fire_is_accepted(when):
    found = table(f"{when} true\n")
    assert (found.refusals, found.lines[0].schedule) == ([], None)


def test_names_stay_when_lines_move_and_twins_each_have_one():
    blocks = ["DB=a\n@daily dump $DB\n", "DB=b\n@daily dump $DB\n", "DB=c\n@hourly dump $DB\n"]
    one, other = ({x.name: x.variables["DB"] for x in table("".join(b)).lines} for b in (blocks, blocks[::-1]))
    assert one == other and len(one) == 3
    assert len({line.name for line in table("@daily true\n" * 3).lines}) == 3


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("PGPASSWORD=hunter2 /usr/bin/pg_dump -U hunter2", "pg_dump"),
        ("cd /srv/hunter2 && env A='x hunter2' python3 bin/report.py hunter2", "report.py"),
        ("curl https://example.com/hunter2.php", "curl"),
        ("P=$(echo hunter2 x) run", "command"),
        ("P=`echo hunter2 x` run", "command"),
        ("sort%hunter2", "sort"),
        ("sh -c 'hunter2'", "sh"),
    ],
)
def test_a_name_shows_the_program_alone(command, program):
    assert table(f"@daily {command}\n").lines[0].name.rpartition("-")[0] == program


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("61 * * * * true", "minute: 61 is out of range 0-59"),
        ("0 0 * * FRI-MON true", "runs backward"),
        ("0~30 * * * * true", "a random value"),
        ("* * * * *", "expected five fields and a command"),
        ("0 0 12 * * ? true", "a field too many"),
        ("? 3 * * * true", "minute: under BSD cron, ? picks one value"),
        ("0 ?2-5 * * * true", "hour: under BSD cron"),
        ("@every 1h 30m true", "a field too many"),
        ("@dayly true", "did you mean @daily?"),
        ("@daily -n true", "flags"),
        ("@daily root true", "pass --system"),
        ("@daily %input", "no command"),
        ("export A=1", "expected a schedule"),
        ("CRON_TZ=Europe/Pariss", "did you mean 'Europe/Paris'?"),
        ("TZ=UTC 0 7 * * * true", "a line of its own"),
        ("SHELL=/no/shell", "not the full path of a program"),
        ("A='open", "does not close"),
        ("# onceper: timeout=1m", "no command follows"),
        ("# onceper: timeuot=1m\n@daily true", "no option 'timeuot'"),
        pytest.param("@daily " + "x" * 70_000, "the limit is 65,536", id="long"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_line_number(line, why):
    [(number, text)] = table(f"@hourly true\n{line}\n").refusals
    assert number == 2 and why in text


def test_the_user_column_must_name_this_user():
    found = table(f"@daily {account()[0]} echo hi\n0 0 * * * someone-else echo hi\n", system=True)
    assert found.lines[0].command == "echo hi"
    assert [(number, "someone-else" in text) for number, text in found.refusals] == [(2, True)]


def test_options_do_not_pass_from_a_line_that_is_commented_out_to_the_next():
    [line] = table("# onceper: timeout=1s\n#@daily quick\n@daily slow\n").lines
    assert line.timeout is None


def test_what_is_not_obeyed_is_noted():
    found = table('MAILTO=me\nRANDOM_DELAY=5\nTZ=Asia/Tokyo\nPATH=$PATH:/opt\nMAILTO=""\n-@daily true\n@daily true')
    assert [note.number for note in found.notes] == [1, 2, 3, 4, 6, 7]
    assert found.lines[0].schedule.zone.key == "UTC"


def test_a_note_shows_a_variables_name_short_and_printable():
    [note] = read(b"\xff\x1b" + b"A" * 5000 + b"=$HOME/bin\n").notes
    assert note.text.isprintable() and len(note.text) < 200


def test_a_question_mark_for_a_day_is_any_day_and_is_noted():
    found = table("0 3 ? * MON true\n")
    assert found.lines[0].schedule.next(at("2026-10-20T00:00Z")) == at("2026-10-26T03:00Z")
    assert "? is read as *" in found.notes[0].text


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("./manage.py purge", "'./manage.py' is not in"),
        ("DEBUG=0 nice sh manage.sh", "'manage.sh' is not in"),
        ("sleep 5; bin/report", "'bin/report' is not in"),
        ("ours --all", "'ours' is not on the commands' PATH"),
        ("tools/ours", None),
        ("cd /srv/shop && ./manage.py purge", None),
        ("test -x ./manage.py && ./manage.py", None),
        ("PATH=/opt ours", None),
        ("$APP/manage.py", None),
        ("~/manage.py", None),
    ],
)
def test_a_command_that_only_a_terminal_would_find_is_noted(command, note, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/ours").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "tools"))
    notes = [text for _, text in table(f"HOME={tmp_path}\n@daily {command}\n").notes]
    assert [note in text for text in notes] == ([True] if note else [])
