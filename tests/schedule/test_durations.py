from datetime import timedelta

import pytest

from onceper.schedule import format_duration, seconds


@pytest.mark.parametrize(
    ("value", "total", "text"),
    [
        ("1h30m", 5400, "1h30m"),
        (" 1H 30M\n", 5400, "1h30m"),
        ("5 minutes", 300, "5m"),
        ("0.5s", 0.5, "500ms"),
        ("9ms", 0.009, "9ms"),
        ("2w", 1209600, "14d"),
        ("90", 90, "1m30s"),
        (0, 0, "0s"),
        (10, 10, "10s"),
        (timedelta(days=1, microseconds=1), 86400.000001, "1d0.000001s"),
    ],
)
def test_a_duration_is_read_and_written(value, total, text):
    assert seconds(value) == seconds(text) == total
    assert format_duration(total) == text


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        *((value, ValueError, "negative") for value in (-1, "-5s", timedelta(seconds=-1))),
        *((value, ValueError, "100 years") for value in (float("inf"), "36526d", 2**1100, "9" * 400)),
        *((value, ValueError, "not a length of time") for value in ("", "soon", "1h30", "1y", "nan", "1,5h")),
        (float("nan"), ValueError, "NaN"),
        ("3M", ValueError, "months"),
        (True, TypeError, "not bool"),
        (None, TypeError, "not NoneType"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_duration_is_refused_by_name(value, error, cause):
    with pytest.raises(error, match=f"^timeout.*{cause}"):
        seconds(value, "timeout")
