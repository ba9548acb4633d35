"""A fan-out's periods: who has a job in each, whether it was listed whole, and whether it is sealed."""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.model.job import NewJob, Row
from onceper.store.columns import typed
from onceper.store.database import Database, Session, Statement, pack
from onceper.store.jobs import Jobs, NewJobs

SUBJECT_COLUMNS = ("key", "subject", "period", "zone", "tick", "payload")


def _other_names(tick: str) -> str:
    """SQL for the names that the job `:name` has also had, as far as they matter to the period of this tick."""
    return f"SELECT other FROM onceper_renames WHERE name = :name AND coalesce(until > {tick}, TRUE)"


def _has_any_name(column: str, tick: str) -> str:
    return f"({column} = :name OR {column} IN ({_other_names(tick)}))"


# These are about a new job `r`, and the copies `c` that its subject has in its period.
_IS_COPY = f"c.subject = r.subject AND c.period = r.period AND {_has_any_name('c.name', 'r.tick')}"
_NONE_IS_ON_ITS_WAY = (
    f"NOT EXISTS (SELECT 1 FROM onceper_jobs c WHERE {_IS_COPY} AND c.state || '' IN ('queued', 'running'))"
)
# The key stops a second job of the same name. After a rename, the subject may have one under another key.
IS_FREE = f"""(NOT EXISTS (SELECT 1 FROM onceper_renames WHERE name = :name)
        OR NOT EXISTS (SELECT 1 FROM onceper_jobs c WHERE {_IS_COPY} AND c.again = :again))
    AND NOT EXISTS (SELECT 1 FROM onceper_periods p
        WHERE p.name IN (SELECT CAST(:name AS text) UNION ALL {_other_names("r.tick")})
          AND p.period = r.period AND p.again = :again AND sealed = 1)"""
IS_CANCELLED = "EXISTS (SELECT 1 FROM onceper_jobs WHERE key = :listing AND cancelling = 1)"

# The values of a period's `stage`, which is 0 until its subjects have been listed.
_LISTED, _ENDED = 1, 2

_AS_A_SUBJECTS = "j.name || ':' || j.version || ':later'"  # the lane of a job `j` that is given a subject


class PeriodRef(NamedTuple):
    """One period of a job, or one deliberate second send in it."""

    name: str
    period: str
    again: str = ""
    tick: float | None = None


class Copy(NamedTuple):
    """A subject's job in a period: the original, or a second send."""

    key: str
    id: int
    revision: int
    subject: str
    period: str
    again: str
    state: str
    error_class: str | None
    doubted: int
    repeats: int
    finished_at: float | None


class Filled(NamedTuple):
    keys: list[str]  # of the new jobs
    sealed: bool
    cancelled: bool  # the listing was


def locking(ref: PeriodRef) -> Statement:
    """Those who fill a period, under any name or label, and those who seal it take turns on these rows."""
    sql = f"""INSERT INTO onceper_periods AS p (name, period, again, sealed)
        SELECT name, :period, again, 0
        FROM (SELECT :name AS name UNION {_other_names(":tick")}) AS names,
             (SELECT '' AS again UNION SELECT :again) AS labels
        WHERE TRUE ORDER BY 1, 3
        ON CONFLICT (name, period, again) DO UPDATE SET sealed = p.sealed RETURNING again, sealed"""
    return sql, ref._asdict()


def selecting_copies(db: Database, columns: Sequence[str]) -> str:
    """SQL for the jobs of `:name` at each of `:rows`, which are a subject, a period and that period's tick."""
    # The limit has PostgreSQL look up each subject. Left to join them, it may read all of the period for each chunk.
    jobs = f"SELECT c.{db.row_id} FROM onceper_jobs c WHERE {_IS_COPY} LIMIT 1000000"
    ids = db.ids_for_each.format(rows=db.rows(subject=str, period=str, tick=float), jobs=jobs)
    return f"SELECT {', '.join(columns)} FROM onceper_jobs WHERE {db.among.format(ids)}"


class Periods:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._db = database
        self._jobs = jobs

    def fill(self, ref: PeriodRef, jobs: NewJobs, listing: str = "", originals: NewJobs | None = None) -> Filled:
        """Insert a period's jobs, unless the job with the key `listing` has been cancelled.

        For a second send, `originals` are inserted too, for the subjects that have no job at all.
        """
        condition = f"{IS_FREE} AND NOT {IS_CANCELLED}"
        first: list[Statement] = []
        if originals:
            # A retry that has read a copy, and seen no other beside it, must read it again.
            subjects = self._db.rows(**jobs.types)
            fence = f"""UPDATE onceper_jobs SET revision = revision + 1 WHERE key IN (
                SELECT c.key FROM {subjects} CROSS JOIN onceper_jobs c
                WHERE {_IS_COPY} AND c.again <> :again AND c.state || '' NOT IN ('queued', 'running', 'done'))"""
            first.append((fence, {**ref._asdict(), "rows": pack(jobs.rows)}))
            first.append(self._jobs.insertion(originals, condition, listing=listing, again=""))
            condition += f" AND {_NONE_IS_ON_ITS_WAY}"
        insertion = self._jobs.insertion(jobs, condition, listing=listing, again=ref.again)
        asking: Statement = f"SELECT {IS_CANCELLED}", {"listing": listing}
        seals, *_, added, [(was_cancelled,)] = self._db.batch([locking(ref), *first, insertion, asking])
        return Filled([key for (key,) in added], (ref.again, 1) in seals, bool(was_cancelled))

    def add(self, jobs: NewJobs, session: Session | None) -> int:
        """Insert jobs that were enqueued with a subject's key, and count the new ones."""
        return self._jobs.add(jobs, session, IS_FREE, again="")

    def fence_out(self, pairs: Sequence[tuple[PeriodRef, Row, Copy]]) -> list[Statement]:
        """What must come first in a write that queues jobs beside other copies.

        If such a copy has changed since it was read, the job's revision moves on, and so the write does not apply.
        """
        sql = f"""UPDATE onceper_jobs SET revision = revision + 1 WHERE key IN (
            SELECT r.key FROM {self._db.rows(key=str, other=str, revision=int)}
            WHERE (SELECT revision FROM onceper_jobs WHERE key = r.other) <> r.revision)"""
        rows = pack([(row.key, copy.key, copy.revision) for _, row, copy in pairs])
        refs = sorted({ref for ref, _, _ in pairs}, key=lambda ref: (ref.period, ref.name))
        return [*map(locking, refs), (sql, {"rows": rows})] if pairs else []

    def wait_for_writers(self, ref: PeriodRef) -> None:
        """Return once each `fill` of the period that had begun has committed."""
        self._db.batch([locking(ref)])

    def sealed(self, ref: PeriodRef, session: Session | None = None) -> bool:
        sql = f"""SELECT 1 FROM onceper_periods
            WHERE name IN (SELECT CAST(:name AS text) UNION ALL {_other_names("CAST(:tick AS double precision)")})
              AND period = :period AND again = :again AND sealed = 1"""
        return bool(self._db.beside(session)(sql, ref._asdict()))

    def copies(self, ref: PeriodRef, subjects: Sequence[str]) -> dict[str, list[Copy]]:
        """All the jobs that each of these subjects has in a period."""
        found = self.copies_in(ref.name, [(subject, ref.period, ref.tick) for subject in subjects])
        return {subject: copies for (subject, _), copies in found.items()}

    def copies_in(
        self, name: str, places: Sequence[tuple[str, str, float | None]]
    ) -> dict[tuple[str, str], list[Copy]]:
        """The same by subject and period. Each place is a subject, a period and that period's tick."""
        sql = selecting_copies(self._db, Copy._fields)
        found: dict[tuple[str, str], list[Copy]] = {}
        for copy in map(Copy._make, self._db.read(sql, {"name": name, "rows": pack(places)})):
            found.setdefault((copy.subject, copy.period), []).append(copy)
        return found

    def second_sends_done(self) -> dict[tuple[str, str], int]:
        """For each name and period that has second sends, how many jobs are done."""
        sql = """SELECT name, period, CAST(sum(CASE WHEN state = 'done' THEN jobs + pruned ELSE 0 END) AS bigint)
            FROM onceper_counts WHERE kind = 'subject' GROUP BY name, period HAVING max(again) <> ''"""
        return {(name, period): done for name, period, done in self._db.read(sql)}

    def postpone_replay(self, key: str, until: float) -> None:
        sql = "UPDATE onceper_jobs SET run_at = :until WHERE key = :key AND state || '' = 'queued'"
        self._db.batch([(sql, {"key": key, "until": until})])

    def drop_replay(self, key: str) -> None:
        """Delete a replay's job that no worker has taken. The totals would count one with a period as pruned."""
        waiting = "WHERE key = :key AND state || '' = 'queued'"
        statements = [f"UPDATE onceper_jobs SET period = NULL {waiting}", f"DELETE FROM onceper_jobs {waiting}"]
        self._db.batch([(sql, {"key": key}) for sql in statements])

    def mark_listed(self, ref: PeriodRef) -> None:
        sql = """INSERT INTO onceper_periods (name, period, again, sealed, listed) VALUES (:name, :period, :again, 0, 1)
            ON CONFLICT (name, period, again) DO UPDATE SET listed = 1"""
        self._db.batch([(sql, ref._asdict())])

    def listed(self) -> set[tuple[str, str, str]]:
        """The name, period and label of each replay that reached the end of its listing."""
        return set(self._db.read("SELECT name, period, again FROM onceper_periods WHERE listed = 1"))

    def await_end(self, ref: PeriodRef) -> None:
        """A listing has reached its last subject. Unless the period has ended before, it is now to end once."""
        sql = f"""UPDATE onceper_periods SET stage = {_LISTED} WHERE name = :name AND period = :period AND again = ''
            AND NOT EXISTS (SELECT 1 FROM onceper_periods p WHERE p.period = :period AND p.again = '' AND p.stage > 0
                AND {_has_any_name("p.name", "CAST(:tick AS double precision)")})"""
        self._db.batch([locking(ref), (sql, ref._asdict())])

    def awaiting_their_end(self) -> list[tuple[str, str]]:
        """The name and label of each."""
        return self._db.read(f"SELECT name, period FROM onceper_periods WHERE stage = {_LISTED} ORDER BY period, name")

    def end(self, ref: PeriodRef, names: Sequence[str], calls: Sequence[NewJob]) -> None:
        """End a period under each name that its job has had. Only the first to do so inserts its `calls`."""
        awaiting = f"""stage = {_LISTED} AND period = :period AND again = ''
            AND name IN (SELECT name FROM {self._db.rows(name=str)})"""
        params = {"period": ref.period, "rows": pack([[name] for name in names])}
        is_first = f"EXISTS (SELECT 1 FROM onceper_periods WHERE {awaiting})"
        insertions = [self._jobs.insertion(NewJobs.like(call), is_first, **params) for call in calls]
        ending = f"UPDATE onceper_periods SET stage = {_ENDED} WHERE {awaiting}"
        self._db.batch([locking(ref), *insertions, (ending, params)])

    def keys_with_three_parts(self, name: str, after: str, limit: int) -> list[str]:
        """Of a name's jobs that were enqueued with a key, those whose key may spell a subject and a period."""
        sql = """SELECT key FROM onceper_jobs WHERE key > :after AND key < :end
            AND kind || '' = 'keyed' AND key LIKE :pattern ORDER BY key LIMIT :limit"""
        params = {"after": after, "end": f"{name};", "pattern": "%:%:%", "limit": limit}
        return [key for (key,) in self._db.read(sql, params)]

    def make_subjects(self, rows: Sequence[Sequence[object]]) -> None:
        """Turn keyed jobs into their subjects' jobs. Each row has `SUBJECT_COLUMNS` but the payload."""
        columns = SUBJECT_COLUMNS[:-1]
        changes = ", ".join(f"{name} = r.{name}" for name in columns[1:])
        sql = f"""UPDATE onceper_jobs AS j SET kind = 'subject', {changes}, lane = {_AS_A_SUBJECTS}
            FROM {self._db.rows(**typed(Row, columns))}
            WHERE j.{self._db.row_id} = (SELECT {self._db.row_id} FROM onceper_jobs WHERE key = r.key)"""
        self._db.batch([(sql, {"rows": piece}) for piece in self._db.pieces(rows)])
