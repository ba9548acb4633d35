import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from onceper.schedule import SpecError, parse


def suggestions(error):
    return re.findall(r"write `(.*?)`", error.reason)


def test_an_error_names_the_spec_field_value_and_range():
    with pytest.raises(SpecError) as caught:
        parse("61 * * * *", "UTC")
    assert caught.value.reason == "minute: 61 is out of range 0-59"
    assert str(caught.value) == "bad schedule '61 * * * *': minute: 61 is out of range 0-59"


@pytest.mark.parametrize(
    ("spec", "cause", "instead"),
    [
        ("", "found 0", []),
        (None, "not NoneType", []),
        ("0 9 * *", "found 4", []),
        ("0 24 * * *", "hour: 24 is out of range 0-23", []),
        ("0 0 0 * *", "day of month: 0 is out of range 1-31", []),
        ("0 0 * 13 *", "month: 13 is out of range 1-12", []),
        ("0 0 * * 8", "day of week: 8 is out of range 0-7", []),
        ("0 0 * * MONDY", "did you mean MONDAY", []),
        ("0 0 * * MON#6", "#1-#5", []),
        ("0 0 * * L", "needs a day", []),
        ("0 0 15W * *", "nearest weekday", []),
        ("1,,2 * * * *", "empty item", []),
        ("\u00b2 * * * *", "not in 0-59", []),
        ("*/0 * * * *", "step 0 is out of range 1-60", []),
        ("0 0 31 2 *", "can never fire", ["0 0 L 2 *"]),
        ("0 0 31 4,6 *", "1-30", ["0 0 L 4,6 *"]),
        ("*/90 * * * *", "step 90", ["@every 90m"]),
        ("0 */36 * * *", "step 36", ["@every 36h"]),
        ("*/90 9-17 * * *", "needs @every", []),
        ("0 22-4/3 * * FRI-MON", "22-4 runs backward", ["0 22,1,4 * * FRI-SAT,SUN-MON"]),
        ("TZ=Asia/Tokyo 0 0 1 NOV-FEB *", "backward", ["CRON_TZ=Asia/Tokyo 0 0 1 NOV-DEC,JAN-FEB *"]),
        ("0 9, 17 * * *", "no spaces", ["0 9,17 * * *"]),
        ("0 9 * * * /usr/bin/backup", "command", ["0 9 * * *"]),
        ("'0 9 * * *'", "quotation marks", []),
        ("CRON_TZ={{ zone }} 0 9 * * *", "template", []),
        ("@reboot", "names no time", []),
        ("@dialy", "did you mean @daily", []),
        ("@daily 9", "nothing may follow", []),
        ("@every 0", "one second at least", []),
        ("@every 999ms", "one second at least", []),
        ("@every 1M", "months", []),
        ("TZ=UTC @every 60m", "no zone", ["@every 1h"]),
        ("0 30 9 * * 1-5", "seconds", ["30 9 * * MON-FRI"]),
        ("0 30 9 * * 0-7", "seconds", ["30 9 * * SUN-SAT"]),
        ("0 30 9 ? * 2", "from Quartz (1 is Sunday); write", ["30 9 * * MON", "30 9 * * TUE"]),
        ("0 30 9 ? * 0", "seconds", ["30 9 * * SUN"]),
        ("0 30 9 ? * 6L *", "found 7", ["30 9 * * FRIL"]),
        ("0 30 9 ? * 2 2030", "certain years", []),
        ("0 0 9 1-7 * MON", "both day fields", []),
        ("0 0 9 * * */2", "list the days by name", []),
        ("0 0 0 L-7 * ?", "'L-7'", []),
        ("15 30 9 * * *", "second 0 only", ["30 9 * * *"]),
        ("0/30 0/1 * 1/1 * ? *", "seconds", ["@every 30s"]),
        ("cron(0 21 ? * 3#2 *)", "AWS", ["0 21 * * TUE#2"]),
        ("cron(0 9 ? * 1-7 *)", "AWS", ["0 9 * * SUN-SAT"]),
        ("cron(0 9 * ? * 2 *)", "AWS", ["9 * * * MON"]),
        ("0 9 ? * 2-6 *", "year", ["0 9 * * MON-FRI"]),
        ("rate(5 minutes)", "AWS", ["@every 5m"]),
        ("H/15 H(9-11) * * *", "Jenkins", ["*/15 9 * * *"]),
        ("H 9 1-7 * MON", "Jenkins", []),
        ("10~20 * * * *", "random", ["10 * * * *"]),
        ("every minute", "not words", ["@every 1m"]),
        ("at 12:05am every day", "not words", ["5 0 * * *"]),
        ("every day at 5pm", "not words", ["0 17 * * *"]),
        ("at 5pm every monday", "not words", []),
    ],
)
def test_a_refusal_names_the_cause_and_what_to_write(spec, cause, instead):
    with pytest.raises(SpecError, match=re.escape(cause)) as caught:
        parse(spec, "UTC")
    assert suggestions(caught.value) == instead
    for suggestion in instead:
        parse(suggestion, "UTC")


PIECES = ["*", "?", "0", "1", "2", "7", "31", "90", "-", "/", ",", "#", "L", "W", "H", "~", "SUN", "feb", "(", "@"]
FIELD = st.sampled_from(["*", "0", "?", "1"]) | st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
TEXT = st.lists(FIELD, min_size=5, max_size=7).map(" ".join) | st.text()


@seed(1)
@settings(max_examples=500, deadline=None, database=None)
@given(st.sampled_from(["{}", "{}", "cron({})", "@every {}", "TZ={}"]), TEXT)
def test_any_text_runs_or_is_refused_with_advice_that_runs(form, text):
    try:
        schedules = [parse(form.format(text), "UTC")]
    except SpecError as error:
        schedules = [parse(suggestion, "UTC") for suggestion in suggestions(error)]
    now = datetime(2026, 1, 1, tzinfo=UTC)
    for schedule in schedules:
        assert schedule.previous(now) < now < schedule.next(now)
