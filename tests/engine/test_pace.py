import pytest

from onceper.engine.pace import Pace


@pytest.mark.parametrize(
    ("looks", "rest"),
    [([], 0), ([9, 9], 0), ([0.5, 1, 1], 7.5), ([9, 9, 9], 30), ([9, 9, 9, 0.002], 0.03)],
    ids=["none yet", "an outage", "each is slow", "at most", "one quick look ends it"],
)
def test_only_looks_that_stay_slow_are_spaced_out(looks, rest):
    moments = iter([moment for took in looks for moment in (0, took)])
    pace = Pace(lambda: next(moments))
    for _ in looks:
        with pace.timing():
            pass
    assert pace.rest == pytest.approx(rest)
