import pytest

from onceper.schedule import parse


@pytest.mark.parametrize(
    ("spec", "english"),
    [
        ("* * * * *", "Every minute"),
        ("15 * * * *", "Every hour at 15 minutes past"),
        ("@daily", "Every day at 00:00"),
        ("*/5 9-17 * * 1-5", "Every 5 minutes from 09:00 to 17:55 on Monday to Friday"),
        ("0 9 1,15 * FRI", "At 09:00 on the 1st and 15th of the month, and also on every Friday"),
        ("30 8 * 1-3 MON#2", "At 08:30 on the second Monday of January to March"),
        ("0 0 LW * *", "At 00:00 on the last weekday of the month"),
        ("@every 90m", "Every 1 hour and 30 minutes"),
        ("@every 1d", "Every 24 hours"),
        ("daily at 09:00", "Every day at 09:00"),
        ("every 2 weeks on MON at 09:00 from 2026-01-05", "Every 2 weeks on Monday at 09:00, from 5 January 2026"),
        ("monthly on 31 at 09:00", "Every month on the 31st (or the last day of a shorter month) at 09:00"),
        ("monthly on last at 09:00", "Every month on the last day at 09:00"),
        ("monthly on 5th mon at 09:00", "Every month on the fifth Monday (if there is one) at 09:00"),
    ],
)
def test_a_spec_in_plain_english(spec, english):
    assert parse(spec, "UTC").describe() == english


@pytest.mark.parametrize(
    ("parts", "english"),
    [
        ("DAILY;COUNT=10", "Every day at 09:00, {}, 10 times"),
        ("WEEKLY;INTERVAL=2", "Every 2 weeks on Monday at 09:00, {}"),
        ("DAILY;UNTIL=20260301T080000Z", "Every day at 09:00, {}, until 1 March 2026 at 09:00"),
        ("MONTHLY EXDATE:20260205", "Every month on the 5th at 09:00, {}, except on 5 February 2026"),
        ("MONTHLY;BYDAY=-2MO", "Every month on the second to last Monday at 09:00, {}"),
        ("MONTHLY;BYDAY=FR;BYMONTHDAY=13", "Every month on the 13th if it is a Friday at 09:00, {}"),
        (
            "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
            "Every month on Monday to Friday at 09:00, but only the last of those in each month, {}",
        ),
        ("YEARLY", "Every year on the 5th of January at 09:00, {}"),
        ("YEARLY;BYDAY=20MO", "Every year on the 20th Monday of the year at 09:00, {}"),
        ("YEARLY;BYWEEKNO=20", "Every year on Monday in the 20th week at 09:00, {}"),
        ("HOURLY;INTERVAL=3;BYMINUTE=30", "Every 3 hours at minute 30, {} at 09:00"),
        ("MINUTELY;INTERVAL=20;BYHOUR=9,10", "Every 20 minutes from 09:00 to 10:59, {} at 09:00"),
    ],
)
def test_a_rule_in_plain_english(parts, english):
    schedule = parse(f"DTSTART:20260105T090000 RRULE:FREQ={parts}", "Europe/Paris")
    assert schedule.describe() == english.format("from 5 January 2026")
