"""Every statement that makes or changes a job."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

from onceper.errors import DatabaseError
from onceper.model.job import Change, Fixed, Follower, NewJob, Row
from onceper.store import progress, schema
from onceper.store.claims import Claim, Claims
from onceper.store.columns import marked, typed
from onceper.store.database import Database, Prepared, Session, Statement, pack


class Running(NamedTuple):
    name: str
    kind: str
    worker: str
    started_at: float | None
    deadline: float | None
    key: str


COLUMNS = ", ".join(Row._fields)
_READ = {name: progress.LATEST if name == "progress" else name for name in Row._fields}  # of a job `j`
_WHOLE = ", ".join(_READ.values())
_WITHOUT_PAYLOAD = ", ".join((_READ | {"payload": "'null'"}).values())

_FENCE = ("key", "id", "revision")
_CHANGED = (*_FENCE, *(name for name in Row._fields if name not in (*_FENCE, *marked(Row, Fixed))))
_MARKED = (*_FENCE, "sending", "deadline", "first_sent_at", "destination", "origin", "gives_up_at")

_DONE = """state = 'done', revision = j.revision + 1, terms = NULL, sending = 0, doubt_since = NULL, cancelling = 0,
    only_asking = 0, failing_since = NULL, error_class = NULL, error = NULL"""
# The concatenation keeps the planner off the index of running jobs, which is full of dead entries under load.
_HELD = "j.state || '' = 'running' AND j.worker = :worker"

_REPLACED = ("version", "payload", "subject", "priority", "trace", "depth", "carried", "lane")
_PUT_OFF_TO = """CASE WHEN excluded.run_at < onceper_jobs.debounce_until THEN excluded.run_at
    ELSE onceper_jobs.debounce_until END"""
# The conflict must be spelled as the index `onceper_jobs_debounced` is. The job may be due long before the call asked,
# and still expires only when that call's own job would have.
_ABSORB = f"""(name, debounce, (CASE WHEN state = 'queued' AND debounce_until IS NOT NULL THEN 0 ELSE id END))
    WHERE debounce IS NOT NULL AND finished_at IS NULL
    DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _REPLACED)}, revision = onceper_jobs.revision + 1,
        run_at = {_PUT_OFF_TO}, expires = excluded.expires + excluded.run_at - {_PUT_OFF_TO}"""

_TYPES = typed(NewJob) | typed(Row)
_DEFAULTS = {name: NewJob._field_defaults.get(name, ...) for name in NewJob._fields}


class NewJobs(NamedTuple):
    """Jobs as one statement inserts them: the columns that they share, and the others row by row."""

    shared: Mapping[str, Any]
    columns: tuple[str, ...] = ()
    rows: Sequence[Sequence[Any]] = ()

    @classmethod
    def like(cls, job: NewJob, columns: tuple[str, ...] = (), rows: Sequence[Sequence[Any]] = ()) -> "NewJobs":
        """This job alone or, with `columns`, one for each row that differs from it in just those, and has its lane."""
        shared = {name: value for name, value in zip(job._fields, job, strict=True) if value != _DEFAULTS[name]}
        shared |= {"name": job.lane.name, "version": job.lane.version, "lane": str(job.placed), "kind": str(job.kind)}
        for name in columns:
            shared.pop(name, None)
        return cls(shared, columns, rows)

    @classmethod
    def of(cls, jobs: Sequence[NewJob]) -> "NewJobs":
        """One job or more, which need have nothing in common."""
        by_column = dict(zip(NewJob._fields, zip(*jobs, strict=True), strict=True))
        given = {name: values for name, values in by_column.items() if set(values) != {_DEFAULTS[name]}}
        names, versions, *_ = zip(*given["lane"], strict=True)
        given |= {"name": names, "version": versions, "lane": tuple(str(job.placed) for job in jobs)}
        return cls({}, tuple(given), list(zip(*given.values(), strict=True)))

    @property
    def types(self) -> dict[str, type]:
        return {name: _TYPES[name] for name in self.columns}


class Exchanged(NamedTuple):
    written: set[str]
    claimed: list[list[Row]]


def is_about_a_label(error: DatabaseError) -> bool:
    """Whether a write would have given a debounce label two jobs that absorb calls. Both databases name the index."""
    return "onceper_jobs_debounced" in str(error)


@functools.lru_cache(maxsize=256)
def _insert_sql(
    shared: tuple[str, ...],
    columns: tuple[str, ...],
    source: str,
    condition: str,
    returning: str,
    on_conflict: str = "DO NOTHING",
) -> str:
    values = ", ".join([*(f":{name}" for name in shared), *(f"r.{name}" for name in columns)])
    return f"""INSERT INTO onceper_jobs ({", ".join(shared + columns)}) SELECT {values} {source} WHERE {condition}
        ON CONFLICT {on_conflict} RETURNING {returning}"""


class Jobs:
    def __init__(self, database: Database) -> None:
        self._db = db = database

        def finishing(**columns: type) -> Prepared:
            changes = "".join(f", {name} = r.{name}" for name in columns)
            return Prepared(f"""UPDATE onceper_jobs AS j SET {_DONE}, finished_at = r.microsecond / 1e6{changes}
                FROM {db.rows(key=str, id=int, microsecond=int, **columns)} WHERE {db.locating} AND {_HELD}
                RETURNING {db.returned("j", "key")}""")

        self._finish, self._finish_with_result = finishing(), finishing(result=str)
        self._mark, self._change = self._changing(_MARKED), self._changing(_CHANGED)
        self.claims = Claims(database, self.get)

    def _changing(self, columns: tuple[str, ...], condition: str = "TRUE") -> Prepared:
        db = self._db
        changes = ", ".join(f"{name} = r.{name}" for name in columns if name not in _FENCE)
        return Prepared(f"""UPDATE onceper_jobs AS j SET {changes}, revision = r.revision + 1
            FROM {db.rows(**typed(Row, columns))}
            WHERE {db.locating} AND j.revision = r.revision AND {condition}
            RETURNING {db.returned("j", "key")}""")

    def insertion(self, jobs: NewJobs, condition: str = "TRUE", returning: str = "key", **params: Any) -> Statement:
        source = f"FROM {self._db.rows(**jobs.types)}" if jobs.columns else ""
        if source:
            params["rows"] = pack(jobs.rows)
        return _insert_sql(tuple(jobs.shared), jobs.columns, source, condition, returning), {**jobs.shared, **params}

    def add(self, jobs: NewJobs, session: Session | None = None, condition: str = "TRUE", **params: Any) -> int:
        """Insert the jobs whose keys are free, and count them."""
        statement = self.insertion(jobs, f"{schema.serves()} AND {condition}", returning="1", **params)
        return len(schema.guarded(self._db, session or self._db.write, *statement))

    def debounce(self, job: NewJob, session: Session | None = None) -> str:
        """Insert the job, or have the one that waits under its label take it over. Returns the key that has it.

        It is one statement, so the database decides any race with another caller or with a claim.
        """
        values = NewJobs.like(job).shared
        sql = _insert_sql(tuple(values), (), "", schema.serves(), "key", _ABSORB)
        [(key,)] = schema.guarded(self._db, session or self._db.write, sql, values)
        return str(key)

    def add_now(self, jobs: Sequence[NewJob], followers: Sequence[Follower] = ()) -> set[str]:
        """Insert the jobs whose keys are free, without waiting long for anyone's transaction. Returns those keys."""
        statements = [self.insertion(NewJobs.of(jobs)), *map(self.following, followers)]
        return {key for (key,) in self._db.batch(statements, urgent=True)[0]}

    def following(self, follower: Follower) -> Statement:
        """The insertion that goes after that of the follower's cause, in the same transaction."""
        was_made = """EXISTS (SELECT 1 FROM onceper_jobs
            WHERE key = :cause AND created_at = :created_at AND state || '' IN ('failed', 'skipped'))"""
        return self.insertion(NewJobs.like(follower.job), was_made, cause=follower.cause)

    def start(self, jobs: Sequence[NewJob]) -> list[Row]:
        """Insert jobs that are born running. A cron that has a run going already is left out."""
        return list(
            map(Row._make, self._db.batch([self.insertion(NewJobs.of(jobs), returning=COLUMNS)], urgent=True)[0])
        )

    def exchange(
        self,
        *,
        worker: str = "",
        now: float = 0,
        finished: Sequence[tuple[Row, float]] = (),
        marks: Sequence[Row] = (),
        changes: Sequence[Change] = (),
        claims: Sequence[Claim] = (),
        first: Sequence[Statement] = (),
        only_if: Statement | None = None,
    ) -> Exchanged:
        """The hot path, in one round trip: record plain successes, marks and other changes, then claim more jobs.

        A write whose fence fails, or whose row another transaction holds, is left out of `written`.
        `only_if` is a further condition on all the changes.
        """
        writes = self._finishing(finished, worker) if finished else []
        if marks:
            writes.append((self._mark, {"rows": pack(list(map(attrgetter(*_MARKED), marks)))}))
        if changes:
            changed = list(map(attrgetter(*_CHANGED), (change.row for change in changes)))
            sql, params = (self._changing(_CHANGED, only_if[0]), only_if[1]) if only_if else (self._change, {})
            writes += [(sql, {**params, "rows": piece}) for piece in self._db.pieces(changed)]
        cause = """EXISTS (SELECT 1 FROM onceper_jobs
            WHERE key = :cause AND id = :id AND revision = :after AND coalesce(history, '') = :history)"""
        followers = [
            self.insertion(
                NewJobs.like(job), cause, cause=row.key, id=row.id, after=row.revision + 1, history=row.history or ""
            )
            for row, followers in changes
            for job in followers
        ]
        claiming = [self.claims.statements(claim, worker, now) for claim in claims]
        statements = [*first, *writes, *followers, *itertools.chain.from_iterable(claiming)]
        results = iter(self._db.batch(statements, urgent=True)[len(first) :])
        written = {key for rows in itertools.islice(results, len(writes)) for (key,) in rows}
        results = itertools.islice(results, len(followers), None)
        return Exchanged(
            written, [self.claims.whole(own, list(itertools.islice(results, len(own)))) for own in claiming]
        )

    @contextmanager
    def finishing_aside(self, finished: Sequence[tuple[Row, float]], worker: str) -> Iterator[set[str]]:
        """Record plain successes while the block runs. The set holds the written keys once it has ended."""
        written: set[str] = set()
        with self._db.batch_aside(self._finishing(finished, worker)) as results:
            yield written
        written.update(key for rows in results for (key,) in rows)

    def _finishing(self, finished: Sequence[tuple[Row, float]], worker: str) -> list[Statement]:
        """Whole microseconds are quicker to write and to read than a float."""
        bare = [(row.key, row.id, int(at * 1e6 + 0.5)) for row, at in finished if row.result is None]
        writes: list[Statement] = [(self._finish, {"rows": pack(bare), "worker": worker})] if bare else []
        if len(bare) < len(finished):
            kept = [(row.key, row.id, int(at * 1e6 + 0.5), row.result) for row, at in finished if row.result]
            writes += [(self._finish_with_result, {"rows": rows, "worker": worker}) for rows in self._db.pieces(kept)]
        return writes

    def complete(self, session: Session, row: Row, now: float) -> bool:
        """Mark a running job done, in the handler's own transaction."""
        sql = f"""UPDATE onceper_jobs AS j SET {_DONE}, finished_at = :now, progress = :progress, result = :result
            WHERE key = :key AND id = :id AND attempt = :attempt AND {_HELD}
              AND {schema.serves()} RETURNING 1"""
        run = {"key": row.key, "id": row.id, "attempt": row.attempt, "worker": row.worker, "result": row.result}
        return bool(schema.guarded(self._db, session, sql, {**run, "now": now, "progress": row.progress}))

    def expired(self, now: float, lanes: Mapping[str, float], limit: int) -> list[str]:
        """The keys of waiting jobs that are past their own `expires`, or else past the one given for their lane."""
        unstarted = "SELECT key FROM onceper_jobs WHERE attempt = 0"
        own = f"{unstarted} AND {schema.IS_QUEUED} AND expires > 0 AND (run_at + expires) <= :now LIMIT :limit"
        usual = f"""{unstarted} AND state = 'queued' AND lane = :lane AND run_at <= :due AND expires IS NULL
            ORDER BY run_at LIMIT :limit"""
        statements: list[Statement] = [(own, {"now": now, "limit": limit})]
        statements += [(usual, {"lane": lane, "due": now - after, "limit": limit}) for lane, after in lanes.items()]
        return [key for rows in self._db.read_many(statements) for (key,) in rows]

    def get(self, keys: Sequence[str], *, payloads: bool = True, session: Session | None = None) -> dict[str, Row]:
        """A change never writes a job's payload, so whoever only changes jobs need not read it."""
        columns = _WHOLE if payloads else _WITHOUT_PAYLOAD
        sql = f"SELECT {columns} FROM onceper_jobs j WHERE key IN (SELECT key FROM {self._db.rows(key=str)})"
        params = {"rows": pack([[key] for key in keys])}
        rows = session(sql, params) if session else self._db.read(sql, params, urgent=True)
        return {row.key: row for row in map(Row._make, rows)}

    def existing(self, keys: Sequence[str]) -> set[str]:
        sql = f"SELECT key FROM onceper_jobs WHERE key IN (SELECT key FROM {self._db.rows(key=str)})"
        return {key for (key,) in self._db.read(sql, {"rows": pack([[key] for key in keys])})}

    def going(self, keys: Sequence[str]) -> set[str]:
        """Those of these jobs that have not ended."""
        sql = f"""SELECT key, finished_at FROM onceper_jobs WHERE key IN (SELECT key FROM {self._db.rows(key=str)})"""
        return {key for key, at in self._db.read(sql, {"rows": pack([[key] for key in keys])}) if at is None}

    def labels_in_use(self, labels: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
        """Those of these names and debounce labels that have a job which has not ended."""
        job = "SELECT 1 FROM onceper_jobs j WHERE j.name = r.name AND j.debounce = r.label AND j.finished_at IS NULL"
        sql = f"SELECT name, label FROM {self._db.rows(name=str, label=str)} WHERE ({job} LIMIT 1) IS NOT NULL"
        return set(self._db.read(sql, {"rows": pack(labels)})) if labels else set()

    def on_occasions(
        self, occasions: Sequence[tuple[str, str]], session: Session | None = None
    ) -> dict[tuple[str, str], str]:
        """The key of the job, if any, that each schedule has for an occasion."""
        job = "SELECT key FROM onceper_jobs j WHERE j.schedule_id = r.schedule_id AND j.occasion = r.occasion"
        sql = f"SELECT schedule_id, occasion, ({job}) FROM {self._db.rows(schedule_id=str, occasion=str)}"
        read = session or functools.partial(self._db.read, urgent=True)
        rows = read(sql, {"rows": pack(occasions)}) if occasions else []
        return {(schedule, occasion): key for schedule, occasion, key in rows if key}

    def running_crons(self) -> dict[str, str]:
        """The worker of each cron that has a run going, by the id of its schedule."""
        sql = "SELECT coalesce(schedule_id, name), worker FROM onceper_jobs WHERE state = 'running' AND kind = 'cron'"
        return dict(self._db.read(sql, urgent=True))

    def running(self) -> list[Running]:
        sql = "SELECT name, kind, worker, started_at, deadline, key FROM onceper_jobs WHERE state = 'running'"
        return list(map(Running._make, self._db.read(sql)))

    def held_by(self, worker: str) -> dict[str, bool]:
        """The keys that a worker is running, and whether someone asked to cancel each."""
        sql = Prepared("SELECT key, cancelling FROM onceper_jobs WHERE state = 'running' AND worker = :worker")
        return {key: bool(flag) for key, flag in self._db.read(sql, {"worker": worker}, urgent=True)}

    def orphans(self) -> list[Row]:
        """Running jobs whose worker has no row."""
        sql = f"""SELECT {_WHOLE} FROM onceper_jobs j WHERE state = 'running'
            AND NOT EXISTS (SELECT 1 FROM onceper_workers w WHERE w.id = j.worker)"""
        return list(map(Row._make, self._db.read(sql)))

    def lanes(self) -> dict[str, float]:
        """When the first job of each lane is due. It hops through the index, so a backlog costs nothing."""
        # With min(), PostgreSQL reads every queued job if its statistics say that there are few.
        sql = """
            WITH RECURSIVE lanes (lane) AS (
                SELECT (SELECT lane FROM onceper_jobs WHERE state = 'queued' ORDER BY lane LIMIT 1)
                UNION ALL
                SELECT (SELECT j.lane FROM onceper_jobs j WHERE state = 'queued' AND j.lane > lanes.lane
                    ORDER BY j.lane LIMIT 1)
                FROM lanes WHERE lane IS NOT NULL)
            SELECT lane, (SELECT run_at FROM onceper_jobs j WHERE state = 'queued' AND j.lane = lanes.lane
                ORDER BY run_at LIMIT 1)
            FROM lanes WHERE lane IS NOT NULL"""
        return dict(self._db.read(Prepared(sql), urgent=True))
