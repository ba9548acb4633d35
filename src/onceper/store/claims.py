"""The statements that claim jobs, and the lock under which a name with limits is claimed."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import NamedTuple

from onceper.model.job import Lane, Later, Row, State
from onceper.store.columns import is_optional, marked
from onceper.store.database import Database, Prepared, Rows, Session, Statement, pack
from onceper.store.turns import IN_GROUP, RANK, SUBJECT, is_paused

EARLIEST = -1e18

# Reading is a good part of a claim's cost, so it returns only the columns that a new job's first claim cannot know.
_EMPTY_AT_FIRST = {name: None if is_optional(Row, name) else 0 for name in marked(Row, Later)}
_SET_BY_CLAIM = ("name", "version", "lane", "state", "worker", "terms", "started_at", "deadline", "attempt")
_READ_BY_CLAIM = tuple(name for name in Row._fields if name not in (*_EMPTY_AT_FIRST, *_SET_BY_CLAIM))
_in_order_of_row = itemgetter(*map((*_READ_BY_CLAIM, *_SET_BY_CLAIM, *_EMPTY_AT_FIRST).index, Row._fields))


class Claim(NamedTuple):
    """A request for up to `limit` due jobs of one lane: the oldest, or those that `shares` or `keys` choose."""

    lane: Lane
    limit: int
    terms: str
    timeout: float | None
    has_lookup: bool  # a job in doubt is claimed for its lookup, which is no attempt
    # The claim passes over all that is older. That spares it the index entries of jobs that are gone, which on
    # PostgreSQL only a vacuum removes.
    since: float = EARLIEST
    shares: Mapping[str, int] | None = None  # how many of each subject
    ranks: Mapping[str, float] = {}  # for some of those, what `since` is to a lane
    keys: Sequence[str] | None = None
    # No slot is free for these yet. So of the oldest it takes only those at revision 0, which have never been
    # claimed, and have no expiry or debounce label.
    is_ahead: bool = False


class Claims:
    def __init__(self, database: Database, get: Callable[[Sequence[str]], dict[str, Row]]) -> None:
        self._db = db = database
        self._get = get

        def claiming(ids: str, condition: str = "TRUE") -> Prepared:
            return Prepared(f"""UPDATE onceper_jobs
                SET state = 'running', revision = revision + 1, worker = :worker, terms = :terms, started_at = :now,
                    deadline = :deadline, attempt = attempt + CASE WHEN doubt_since IS NULL THEN 1 ELSE :if_doubted END
                WHERE {db.among.format(ids)} AND {condition}
                  AND EXISTS (SELECT 1 FROM onceper_workers WHERE id = :worker)
                  AND NOT EXISTS (SELECT 1 FROM onceper_pauses WHERE name IN ('*', :name) AND activity = 'working')
                RETURNING {", ".join(_READ_BY_CLAIM)}""")

        oldest = f"""SELECT {db.row_id} FROM onceper_jobs
            WHERE state = 'queued' AND lane = :lane AND run_at BETWEEN :since AND :now
            ORDER BY run_at LIMIT :limit {db.skip_locked}"""
        self._oldest, self._untouched = claiming(oldest), claiming(oldest, "revision = 0")
        of_one_subject = f"""SELECT {db.row_id} FROM onceper_jobs
            WHERE {IN_GROUP.format(held_by="''")} AND {SUBJECT} = r.subject AND {RANK} >= r.rank
            ORDER BY {RANK} LIMIT :limit {db.skip_locked}"""
        may_run = f"NOT {is_paused('onceper_jobs.subject')}"
        self._of_subjects = claiming(
            db.ids_for_each.format(rows=db.rows(subject=str, rank=float), jobs=of_one_subject), may_run
        )
        with_the_key = f"""SELECT {db.row_id} FROM onceper_jobs
            WHERE key = r.key AND state || '' = 'queued' AND lane || '' = :lane {db.skip_locked}"""
        self._by_key = claiming(f"SELECT ({with_the_key}) FROM {db.rows(key=str)}", may_run)

    def statements(self, claim: Claim, worker: str, now: float) -> list[Statement]:
        params = {
            "lane": str(claim.lane),
            "name": claim.lane.name,
            "version": claim.lane.version,
            "limit": claim.limit,
            "since": claim.since,
            "terms": claim.terms,
            "deadline": None if claim.timeout is None else now + claim.timeout,
            "if_doubted": 0 if claim.has_lookup else 1,
            "worker": worker,
            "now": now,
        }
        if claim.keys is not None:
            return [(self._by_key, params | {"rows": pack([[key] for key in claim.keys])})]
        if claim.shares is None:
            return [(self._untouched if claim.is_ahead else self._oldest, params)]
        # In SQLite a LIMIT cannot differ from row to row, so each size of share has a statement.
        by_size: dict[int, list[tuple[str, float]]] = {}
        for subject, count in claim.shares.items():
            by_size.setdefault(count, []).append((subject, claim.ranks.get(subject, EARLIEST)))
        return [(self._of_subjects, params | {"limit": size, "rows": pack(rows)}) for size, rows in by_size.items()]

    def whole(self, statements: Sequence[Statement], results: Sequence[Rows]) -> list[Row]:
        """Whole rows from what one claim's statements returned. Only those that had been changed before are read."""
        return self.completed(self.guessed(statements, results))

    def guessed(self, statements: Sequence[Statement], results: Sequence[Rows]) -> list[Row]:
        """The same, but as if each job had never been changed."""
        if not statements:
            return []
        claim = statements[0][1]
        first_claim = {**claim, "state": State.RUNNING.value, "attempt": 1, "started_at": claim["now"]}
        known = (*(first_claim[name] for name in _SET_BY_CLAIM), *_EMPTY_AT_FIRST.values())
        return [Row._make(_in_order_of_row(row + known)) for rows in results for row in rows]

    def completed(self, guessed: Sequence[Row]) -> list[Row]:
        """The claim must have committed."""
        whole = [row for row in guessed if row.revision == 1]
        if len(whole) < len(guessed):
            stored = self._get([row.key for row in guessed if row.revision != 1]).values()
            whole += [row for row in stored if row.state == State.RUNNING and row.worker == guessed[0].worker]
        return whole

    @contextmanager
    def lock(self, name: str) -> Iterator["Locked | None"]:
        """A transaction in which no other worker can claim this name. None if another is claiming it just now."""
        params = {"name": name}
        with self._db.transaction() as session:
            held = session(f"SELECT next_at FROM onceper_limits WHERE name = :name {self._db.skip_locked}", params)
            if not held and not session("SELECT 1 FROM onceper_limits WHERE name = :name", params):
                adding = "INSERT INTO onceper_limits VALUES (:name, 0) ON CONFLICT DO NOTHING RETURNING next_at"
                held = session(adding, params)
            yield Locked(self._db, session, name, held[0][0]) if held else None

    def forget_rates(self, before: float) -> None:
        """Delete subjects' rates that hold nothing back any more."""
        over = f"""SELECT {self._db.row_id} FROM onceper_limits
            WHERE name LIKE '%:%' AND next_at < :before {self._db.skip_locked}"""
        self._db.batch([(f"DELETE FROM onceper_limits WHERE {self._db.among.format(over)}", {"before": before})])


class Locked:
    """A name's limits, for as long as its lock is held. A subject's rate is stored under `name:subject`."""

    def __init__(self, database: Database, session: Session, name: str, next_at: float) -> None:
        self.next_at = next_at  # when the name's rate next allows a start
        self.session = session
        self._db = database
        self._name = name

    def running(self) -> Counter[str | None]:
        """By subject. In a deploy that renames a cron, its run may be going under the other name."""
        sql = """SELECT subject, count(*) FROM (
                SELECT subject FROM onceper_jobs WHERE state = 'running' AND name = :name
                UNION ALL
                SELECT subject FROM onceper_jobs WHERE state = 'running' AND kind = 'cron' AND name <> :name
                    AND coalesce(schedule_id, name) = (SELECT id FROM onceper_schedules WHERE name = :name)
            ) AS running GROUP BY subject"""
        return Counter(dict(self.session(sql, {"name": self._name})))

    def subjects_next_at(self, subjects: Sequence[str]) -> dict[str, float]:
        stored = "SELECT next_at FROM onceper_limits WHERE name = r.name"
        sql = f"SELECT subject, ({stored}) FROM {self._db.rows(subject=str, name=str)}"
        rows = pack([(subject, f"{self._name}:{subject}") for subject in subjects])
        return {subject: at for subject, at in self.session(sql, {"rows": rows}) if at is not None}

    def store_next_at(self, instants: Mapping[str | None, float]) -> None:
        """By subject, and under None for the name itself."""
        sql = f"""INSERT INTO onceper_limits SELECT * FROM {self._db.rows(name=str, next_at=float)} WHERE TRUE
            ON CONFLICT (name) DO UPDATE SET next_at = excluded.next_at"""
        rows = [(self._name if one is None else f"{self._name}:{one}", at) for one, at in instants.items()]
        if rows:
            self.session(sql, {"rows": pack(rows)})
