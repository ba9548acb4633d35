"""What a deliberate second send means for the other jobs of its subject and period."""

from onceper.engine.runtime import Runtime
from onceper.engine.sweep import sweep
from onceper.model import transitions
from onceper.model.history import entries, noted
from onceper.model.job import GOING, MADE_GOOD, Change, Kind, Row, State
from onceper.store.periods import Copy
from onceper.store.search import Filter


def stands_in_the_way(other: Copy, job: Copy | Row) -> bool:
    """Whether queueing `job` again could give its subject one send more than anyone asked for."""
    if other.key == job.key or other.error_class == MADE_GOOD:
        return False
    if other.state in GOING:
        return True
    # A second send was asked for in the knowledge of what had happened by then, but not of what came later.
    is_later = not job.again or (bool(other.again) and other.id > job.id)
    if other.state == State.DONE:
        return is_later or not job.repeats
    return is_later and (other.state == State.UNKNOWN or (other.state == State.CANCELLED and bool(other.doubted)))


def others(runtime: Runtime, rows: list[Row]) -> dict[str, list[Copy]]:
    """For the key of each subject's job among these, the jobs that its subject has in its period."""
    by_name: dict[str, dict[str, tuple[str, str]]] = {}
    ticks = {}
    for row in rows:
        if row.subject and row.period:
            by_name.setdefault(row.name, {})[row.key] = row.subject, row.period
            ticks[row.name, row.period] = row.tick
    found: dict[str, list[Copy]] = {}
    for name, jobs in by_name.items():
        places = [(subject, period, ticks[name, period]) for subject, period in sorted(set(jobs.values()))]
        copies = runtime.store.periods.copies_in(name, places)
        found |= {key: copies.get(place, []) for key, place in jobs.items()}
    return found


def made_good_by(row: Row, copies: list[Copy]) -> Copy | None:
    """The send that has done what this job did not."""
    return next((copy for copy in copies if copy.state == State.DONE and stands_in_the_way(copy, row)), None)


def was_made_good(row: Row, copies: list[Copy]) -> bool:
    """Whether another send has done what this job was for. The job's history outlives a send that is pruned."""
    return made_good_by(row, copies) is not None or _is_noted(row)


def _is_noted(row: Row) -> bool:
    return any(entry.get("what") == MADE_GOOD for entry in entries(row))


def close_made_good(runtime: Runtime, name: str, period: str) -> bool:
    """End as done each job of the period that did not happen, where another send has.

    A job in doubt stays in doubt, since its subject may have had both. It only gains a note of the other send.
    Returns false if a write did not apply.
    """

    def closing(rows: list[Row], now: float) -> list[Change]:
        copies, changes = others(runtime, rows), []
        for row in rows:
            if _is_open(row) and (other := made_good_by(row, copies[row.key])):
                closed = transitions.made_good(row, now)
                changes.append(Change(noted(closed, now, what=MADE_GOOD, error=f"by {other.key}")))
        return changes

    where = Filter(name, (State.FAILED, State.CANCELLED, State.SKIPPED, State.UNKNOWN), period, kind=Kind.SUBJECT)
    return sweep(runtime, where, closing)


def _is_open(row: Row) -> bool:
    if row.state == State.UNKNOWN:
        return not _is_noted(row)
    return row.state == State.FAILED or (row.state in (State.CANCELLED, State.SKIPPED) and not row.again)


class Closer:
    """Looks at each period with second sends, again whenever more of its jobs are done."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._done: dict[tuple[str, str], int] = {}

    def close(self) -> None:
        done = self._runtime.store.periods.second_sends_done()
        for (name, period), _ in sorted(done.items() - self._done.items()):
            # The original may still be under a name that the job had before.
            for each in (name, *(other for one, other in self._runtime.store.renames.all() if one == name)):
                if not close_made_good(self._runtime, each, period):
                    done.pop((name, period), None)  # The next pass looks at it again.
        self._done = done
