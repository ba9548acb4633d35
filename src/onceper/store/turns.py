"""The queued jobs that wait in groups: by subject, and once set aside also by what holds them.

One index orders them by lane, holder, subject and rank. Groups are found by hopping from one to the next in it, so
the cost is the same however many jobs each has.
"""

from collections.abc import Sequence
from typing import NamedTuple

from onceper.model.job import Lane, Part, Row
from onceper.model.limits import First
from onceper.store.database import Database, Prepared, Session, Statement, pack
from onceper.store.schema import IS_QUEUED

# These must be spelled as the index spells them. With any other index, each hop would read the whole lane.
SUBJECT = "coalesce(subject, '')"
RANK = "(run_at - priority * 4e9)"
_HOLDER = "coalesce(held_by, '')"
_IN_LANE = f"{IS_QUEUED} AND (subject IS NOT NULL OR held_by IS NOT NULL) AND lane = :lane"
IN_GROUP = f"{_IN_LANE} AND {_HOLDER} = {{held_by}}"

_GROUP = IN_GROUP.format(held_by=":held_by")
# This is `Lane.for_job` for a job that is due, where `:plain` is its name's plain lane.
_PART = "CASE WHEN subject IS NOT NULL THEN ':turns' WHEN priority <> 0 THEN ':' || priority ELSE '' END"
_RELEASED = f"held_by = NULL, release_at = NULL, lane = CAST(:plain AS text) || {_PART}"
_IS_NEXT = """debounce IS NOT NULL AND EXISTS (SELECT 1 FROM onceper_jobs other
    WHERE other.name = onceper_jobs.name AND other.debounce = onceper_jobs.debounce AND other.debounce IS NOT NULL
      AND other.finished_at IS NULL AND (other.id < onceper_jobs.id OR other.state || '' = 'running'))"""
_COME_DUE = f"""held_by = NULL, release_at = NULL,
    lane = CAST(:plain AS text) || CASE WHEN {_IS_NEXT} THEN ':next' ELSE {_PART} END"""


def rank(row: Row) -> float:
    return row.run_at - row.priority * 4e9


def is_paused(subject: str) -> str:
    return f"EXISTS (SELECT 1 FROM onceper_subject_pauses p WHERE p.name IN ('*', :name) AND p.subject = {subject})"


def _hopping(column: str, among: str, start: str) -> str:
    """SQL that begins a query over `hop`, which has up to `:limit` values of the column, from `start` on."""

    def first(condition: str) -> str:
        return f"(SELECT {column} FROM onceper_jobs WHERE {among} AND {column} {condition} ORDER BY {column} LIMIT 1)"

    return f"""WITH RECURSIVE hop (found, number) AS (
        SELECT {first(start)}, 1
        UNION ALL
        SELECT {first("> hop.found")}, number + 1 FROM hop WHERE found IS NOT NULL AND number < :limit)"""


_SUBJECTS = {
    start: Prepared(f"""{_hopping(SUBJECT, _GROUP, f"{start} :after")}
        SELECT found, {is_paused("found")} FROM hop WHERE found IS NOT NULL ORDER BY number""")
    for start in (">", ">=")
}
_HOLDERS = Prepared(f"""{_hopping(_HOLDER, _IN_LANE, "> ''")} SELECT found FROM hop WHERE found IS NOT NULL""")
ALL = 2**31 - 1


class Group(NamedTuple):
    """Up to `limit` jobs of a lane. The subject is empty for jobs that have none, and None for those of any."""

    held_by: str
    subject: str | None
    limit: int


class Moved(NamedTuple):
    subject: str
    lane: str
    run_at: float


class Turns:
    """Moving a job between lanes leaves its revision alone, since the job is no different for it."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def subjects(self, lane: Lane, held_by: str = "", after: str | None = None, limit: int = ALL) -> dict[str, bool]:
        """In order, those that have jobs here, and whether each is paused. Jobs with none count as the subject ""."""
        params = {"lane": str(lane), "name": lane.name, "held_by": held_by, "after": after or "", "limit": limit}
        rows = self._db.read(_SUBJECTS[">=" if after is None else ">"], params, urgent=True)
        return {subject: bool(paused) for subject, paused in rows}

    def holders(self, lane: Lane) -> list[str]:
        return [held_by for (held_by,) in self._db.read(_HOLDERS, {"lane": str(lane), "limit": ALL}, urgent=True)]

    def firsts(self, name: str, subjects: Sequence[str], session: Session | None = None) -> dict[str, First]:
        of_subject = "FROM onceper_jobs WHERE name = :name AND subject = r.subject AND subject IS NOT NULL"
        first = f"SELECT key {of_subject} AND finished_at IS NULL ORDER BY id LIMIT 1"
        unknown = f"""SELECT finished_at {of_subject} AND finished_at IS NOT NULL AND state = 'unknown'
            ORDER BY finished_at DESC LIMIT 1"""
        sql = f"""SELECT r.subject, j.key, j.lane, j.run_at, ({unknown})
            FROM {self._db.rows(subject=str)} CROSS JOIN onceper_jobs j WHERE j.key = ({first})"""
        rows = (session or self._db.read)(sql, {"name": name, "rows": pack([[one] for one in subjects])})
        return {subject: First(*rest) for subject, *rest in rows}

    def count(self, lane: Lane, group: Group) -> int:
        """How many jobs it has, up to its limit."""
        where, params = _selecting(lane, group)
        few = f"SELECT 1 FROM onceper_jobs WHERE {where} ORDER BY {SUBJECT}, {RANK} LIMIT :limit"
        [(count,)] = self._db.read(f"SELECT count(*) FROM ({few}) AS few", params)
        return int(count)

    def set_aside(self, lane: Lane, part: Part, groups: Sequence[Group]) -> int:
        return len(self._move(lane, groups, "lane = :to", to=str(lane.beside(part))))

    def release(self, lane: Lane, groups: Sequence[Group]) -> list[Moved]:
        """Put jobs back where claims find them."""
        return self._move(lane, groups, _RELEASED, plain=str(lane.beside(Part.PLAIN)))

    def release_due(self, lane: Lane, now: float, limit: int) -> list[Moved]:
        """The same for the jobs of a later lane that are due, or those of a resting lane that must not wait longer."""
        waiting, column = _due_by(lane)
        which = f"{waiting} AND {column} <= :now ORDER BY {column}"
        params = {"lane": str(lane), "plain": str(lane.beside(Part.PLAIN)), "now": now, "limit": limit}
        return list(map(Moved._make, self._db.batch([(self._moving(which, _COME_DUE), params)], urgent=True)[0]))

    def release_next(self, lane: Lane, limit: int) -> list[Moved]:
        """The same for the debounced jobs that no longer have another with their label to wait for."""
        which = f"state = 'queued' AND lane = :lane AND NOT ({_IS_NEXT}) ORDER BY run_at"
        params = {"lane": str(lane), "plain": str(lane.beside(Part.PLAIN)), "limit": limit}
        return list(map(Moved._make, self._db.batch([(self._moving(which, _RELEASED), params)], urgent=True)[0]))

    def next_release(self, lane: Lane, after: float) -> float | None:
        waiting, column = _due_by(lane)
        sql = f"SELECT {column} FROM onceper_jobs WHERE {waiting} AND {column} > :after"
        # With min(), PostgreSQL reads the whole lane if its statistics say that the lane is short.
        sql = f"SELECT ({sql} ORDER BY {column} LIMIT 1)"
        [(at,)] = self._db.read(Prepared(sql), {"lane": str(lane), "after": after}, urgent=True)
        return None if at is None else float(at)

    def _move(self, lane: Lane, groups: Sequence[Group], change: str, **given: str) -> list[Moved]:
        statements: list[Statement] = []
        for group in groups:
            where, params = _selecting(lane, group)
            order = RANK if group.subject is not None else f"{SUBJECT}, {RANK}"
            statements.append((self._moving(f"{where} ORDER BY {order}", change), {**params, **given}))
        return [Moved(*row) for rows in self._db.batch(statements, urgent=True) for row in rows] if groups else []

    def _moving(self, which: str, change: str) -> Prepared:
        db = self._db
        ids = f"SELECT {db.row_id} FROM onceper_jobs WHERE {which} LIMIT :limit {db.skip_locked}"
        return Prepared(f"""UPDATE onceper_jobs SET {change} WHERE {db.among.format(ids)}
            RETURNING {SUBJECT}, lane, run_at""")


def _due_by(lane: Lane) -> tuple[str, str]:
    """The condition for the lane's jobs, as its index spells it, and the column that says when each is released."""
    if lane.part is Part.LATER:
        return "state = 'queued' AND lane = :lane", "run_at"
    return f"{IS_QUEUED} AND lane = :lane", "release_at"


def _selecting(lane: Lane, group: Group) -> Statement:
    where = _GROUP if group.subject is None else f"{_GROUP} AND {SUBJECT} = :subject"
    return where, {"lane": str(lane), **group._asdict()}
