import random
from datetime import UTC, datetime

from onceper.schedule import SpecError, parse, seconds

SEEDS = [
    "CRON_TZ=Asia/Tokyo */5 9-17 1,L JAN-JUN MON#2",
    "0 30 9 ? * 2-6 *",
    "@every 1h30m",
    "1.5 days",
    "TZ=UTC every 2 weeks on MON,THU at 09:00 from 2026-01-05",
    "monthly on last FRI at 17:30:05",
    "DTSTART;TZID=Europe/Paris:20260105T090000\nRRULE:FREQ=MONTHLY;COUNT=5;BYDAY=MO,-1FR;BYSETPOS=1,-1",
    "DTSTART:20260105T090000Z RRULE:FREQ=HOURLY;INTERVAL=5;UNTIL=20270101T000000Z;BYHOUR=9,14 EXDATE:20260106",
    "DTSTART:20260105\r\nRRULE:FREQ=YEARLY;WKST=SU;BYWEEKNO=1,53\r\nEXDATE;TZID=Asia/Tokyo:20270103T090000",
]
PIECES = [*"0123456789 ,;:=-+/*#.\t\n\0\ufeff\ud800\u00b2\u0663\u00df\u0130", "", "", "9999", "0001", "9" * 5000]
INSTANTS = [datetime.min.replace(tzinfo=UTC), datetime(2026, 3, 29, tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]


def texts():
    rng = random.Random(1)
    for _ in range(5000):
        text = rng.choice(SEEDS)
        for _ in range(rng.choice([1, 1, 2, 8])):
            at, other = rng.randint(0, len(text)), rng.choice(SEEDS)
            piece = rng.choice(PIECES) if rng.random() < 0.8 else other[rng.randrange(len(other)) :][:12]
            text = text[:at] + piece + text[at + rng.choice([0, 1, len(piece)]) :]
        yield text


def test_any_text_is_a_schedule_that_reads_back_or_a_spec_error():
    kinds = set()
    for text in texts():
        try:
            schedule = parse(text, "America/New_York")
        except SpecError as error:
            assert len(str(error).encode()) < 2000, text
            continue
        kinds.add(type(schedule))
        stored = parse(str(schedule))
        assert stored == schedule and schedule.describe(), text
        assert schedule.next(INSTANTS[0]) is not None, text
        for instant in INSTANTS:
            before, after = schedule.previous(instant), schedule.next(instant)
            assert (stored.previous(instant), stored.next(instant)) == (before, after), text
            assert (before is None or before < instant) and (after is None or after > instant), text
    assert len(kinds) == 4


def test_any_text_is_a_duration_or_an_error_that_names_the_option():
    read = 0
    for text in texts():
        try:
            assert 0 <= seconds(text.removeprefix("@every"), "timeout") < 10**10
            read += 1
        except ValueError as error:
            assert str(error).startswith("timeout"), text
    assert read > 50
