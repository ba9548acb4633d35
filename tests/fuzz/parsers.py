"""For each parser: good inputs to start from, and what must be true of any value that it gives."""

from datetime import UTC, datetime

from psycopg.conninfo import make_conninfo

from onceper import InvalidInput, SpecError
from onceper.crontab import table
from onceper.crontab.commands import CrontabApp
from onceper.delivery.headers import retry_after
from onceper.schedule import format_duration, parse, seconds
from onceper.store import address
from onceper.store.drivers.pool import Pool
from tests.fuzz.search import Parser

NOW = datetime(2026, 3, 29, tzinfo=UTC)
INSTANTS = [datetime.min.replace(tzinfo=UTC), NOW, datetime.max.replace(tzinfo=UTC)]


def check_schedule(text):
    schedule = parse(text, "America/New_York")
    try:
        stored = parse(str(schedule))
        moved = parse(str(schedule.in_zone("Pacific/Apia")))
    except SpecError as error:
        raise AssertionError(f"it was read, and its stored form is not: {error.reason}") from error
    assert stored == schedule and moved.describe(), "its stored form is another schedule"
    assert schedule.next(INSTANTS[0]) is not None, "it never fires"
    for instant in INSTANTS:
        before, after = schedule.previous(instant), schedule.next(instant)
        assert (stored.previous(instant), stored.next(instant)) == (before, after), "its stored form has other runs"
        assert (before is None or before < instant) and (after is None or after > instant), "a run is on the wrong side"
    return schedule.describe()


def check_crontab(text):
    data = text.encode(errors="replace" if "\ud800" in text else "surrogateescape")
    found = table.read(data, system=len(data) % 10 == 0, zone="UTC")
    for remark in found.notes + found.refusals:
        assert len(remark.text.encode()) < 2000, "a remark is too long"
    if found.refusals:
        raise InvalidInput(found.refusals[0].text)
    app = CrontabApp("fuzz", None, zone="UTC")
    app.add_lines(found)
    try:
        app.build()
    except Exception as error:
        raise AssertionError(f"no line was refused, and it does not build: {error}") from error
    assert all(line.schedule.describe() for line in found.lines if line.schedule)
    return " ".join(note.text[:20] for note in found.notes)


def check_duration(text):
    try:
        length = seconds(text, "timeout")
    except InvalidInput as error:
        assert str(error).startswith("timeout"), "the error does not name the option"
        raise
    assert 0 <= length < 10**10, "it is out of range"
    assert abs(seconds(format_duration(length)) - length) < 1e-5, "it is written back as another length"
    return format_duration(length)


def check_address(text):
    """Nothing here connects, or opens a file."""
    found = address.read(text)
    if isinstance(found, str):
        assert found and "\0" not in found, "no file can have this name"
        return "a file"
    Pool(text)  # It refuses the options that libpq lacks.
    make_conninfo(**found)
    address.label(found).encode()
    return " ".join(sorted(found))


def check_retry_after(text):
    wait = retry_after(text, NOW.timestamp())
    if wait is None:
        raise InvalidInput("it is ignored")
    assert 0 <= wait <= 24 * 3600, "it is out of range"
    return "a wait"


PARSERS = {
    "specs": Parser(
        [
            "CRON_TZ=Asia/Tokyo */5 9-17 1,L JAN-JUN MON#2",
            "30 2 29 2 *",
            "crontab 0 0 */2 * 5L",
            "0 30 9 ? * 2-6 *",
            "cron(0 21 ? * 3#2 *)",
            "rate(5 minutes)",
            "H(0-29)/15 22-4 * * *",
            "@every 1h30m",
            "@weekly",
            "TZ=UTC every 2 weeks on MON,THU at 09:00 from 2026-01-05",
            "every 3 months on 31 at 02:30 from 2026-01-05",
            "monthly on last FRI at 17:30:05",
            "daily at 9:00",
        ],
        check_schedule,
        ["-SUN", ",L", "#5", "/7", " *", " last", " from 9999-12-31", " from 0001-01-01", " at 24:00", "W", ".5s"],
    ),
    "rules": Parser(
        [
            "DTSTART;TZID=Europe/Paris:20260105T090000\nRRULE:FREQ=MONTHLY;COUNT=5;BYDAY=MO,-1FR;BYSETPOS=1,-1",
            "DTSTART:20260105T090000Z RRULE:FREQ=HOURLY;INTERVAL=5;UNTIL=20270101T000000Z;BYHOUR=9,14 EXDATE:20260106",
            "DTSTART:20260105\r\nRRULE:FREQ=YEARLY;WKST=SU;BYWEEKNO=1,53\r\nEXDATE;TZID=Asia/Tokyo:20270103T090000",
            "DTSTART:20260308T023000\nRRULE:FREQ=MINUTELY;INTERVAL=7;BYMINUTE=0,30",
            "DTSTART:20260101T090000\nRRULE:FREQ=DAILY;INTERVAL=2;BYMONTH=2;BYMONTHDAY=29\nRDATE:20261231T230000Z",
            'DTSTART;TZID="W. Europe Standard Time":20260105T090000\nRDATE;VALUE=PERIOD:20260107T100000Z/PT1H',
            "DTSTART:20260105T090000\nRRULE:FREQ=WEEKLY;BYDAY=TU\nRDATE;TZID=Pacific/Apia:20260101T000000",
        ],
        check_schedule,
        [
            *[
                ";COUNT=10000",
                ";INTERVAL=997",
                ";BYSETPOS=-2",
                ";BYYEARDAY=366",
                ";BYMONTH=2",
                ";BYMONTHDAY=-31",
                ";BYDAY=53SU",
            ],
            *[";BYDAY=FR", ";BYHOUR=2", ";BYSECOND=59", ";UNTIL=99991231", ";VALUE=DATE", ",20260329T023000", "Z"],
            "\nEXDATE:20260105",
            "\nRDATE:00020101T000000Z",
            "\nRDATE:99981231T235959Z",
        ],
    ),
    "crontabs": Parser(
        [
            '# nightly\nA = "two words "\nCRON_TZ=Europe/Paris\n# onceper: name=report timeout=5m\n'
            "0 7 * jan-jun Mon  bin/report # part of the command\n",
            "@every 1h30m cat%one%two \\% three\n@reboot /bin/true\n0 0 31 2 * date +\\%F\n",
            "SHELL=/bin/sh\nHOME=/tmp\nPATH=/bin\n*/90 1-5 ? * 7 cd /srv && A=1 nice python3 'manage.py' purge\n",
        ],
        check_crontab,
        [
            "\n# onceper: name=a\n",
            "\n@daily true\n",
            "\nMAILTO=me\n",
            " root",
            " -n",
            " $(",
            " ./run",
            " http://a:b@c/",
        ],
    ),
    "durations": Parser(
        ["1h30m", "1.5 days", "2 weeks 3d 250ms", "90", ".5s"],
        check_duration,
        ["ms", "M", " hours", "e9", "inf", "nan", "w", ".0000001"],
    ),
    "addresses": Parser(
        [
            "postgresql://me:p%40ss@db:5433/shop?sslmode=require&options=-c+search_path%3Dpublic",
            "postgresql+asyncpg://me:two words@[::1]:5433,two/caf%C3%A9?ssl=true",
            "postgres:///shop?host=one:5432&host=two:5433",
            "sqlite:///caf%C3%A9.db",
            "sqlite:///file:jobs.db?uri=true&mode=rw",
            ":memory:",
        ],
        check_address,
        ["%00", "%ff", "%25", "%2C", "&port=", "&host=", "&dbname=", "&conninfo=a", "&autocommit=1", "://", "file:"],
    ),
    "retry-after": Parser(
        [
            "120",
            "299.5",
            "Sun, 29 Mar 2026 07:28:00 GMT",
            "Sunday, 29-Mar-26 08:49:37 +0100",
            "Sun Mar 29 08:49:37 2026",
        ],
        check_retry_after,
        [" -9999", " EST", " Feb", "e9", "inf", ",", "."],
    ),
}
