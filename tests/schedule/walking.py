"""Lists of a schedule's runs, checked in both directions."""

from datetime import UTC, datetime
from itertools import pairwise

from onceper.schedule import parse


def walk(schedule, after, count):
    """The next runs, in UTC. `previous` must retrace them, and the stored text must give the same."""
    stored, found = parse(str(schedule), "Pacific/Chatham"), []
    assert (stored, stored.zone, stored.describe()) == (schedule, schedule.zone, schedule.describe())
    instant = datetime.fromisoformat(after)
    instant = instant if instant.tzinfo else instant.replace(tzinfo=UTC)
    while len(found) < count:
        run = schedule.next(instant)
        assert stored.next(instant) == run
        if run is None:
            break
        found.append(instant := run)
    for before, run in pairwise(found):
        assert schedule.previous(run) == before
    return found


def runs(schedule, after, count, form="%Y-%m-%d %H:%M"):
    """The same, as read on the schedule's clock."""
    return [run.astimezone(schedule.zone).strftime(form) for run in walk(schedule, after, count)]
