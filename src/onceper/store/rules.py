"""The recurring rules, and what their jobs came to."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from onceper.model.job import Follower, NewJob, Row
from onceper.model.rules import RuleRow
from onceper.store import schema
from onceper.store.columns import typed
from onceper.store.database import AFTER_ALL, Database, Session, pack
from onceper.store.jobs import COLUMNS, Jobs, NewJobs


class DueRule(NamedTuple):
    rule: RuleRow  # without its payload
    payload_size: int


_COLUMNS = ", ".join(RuleRow._fields)
_WITHOUT_PAYLOAD = ", ".join("''" if name == "payload" else name for name in RuleRow._fields)
_ADVANCED = ("id", "revision", "state", "cursor", "next_at", "error", "missed")

# These are about a rule `s`.
_ITS_JOBS_GOING = "SELECT 1 FROM onceper_jobs j WHERE j.rule_id = s.id AND j.finished_at IS NULL"
_AWAITS_ITS_TURN = (
    f"(s.overlap = 0 AND s.catch_up = 'all' AND EXISTS ({_ITS_JOBS_GOING} AND j.created_at >= s.next_at))"
)
# Its newest occurrence was missed, and nobody has dismissed that or run the rule since. The keys sort by time.
_HAS_AN_OPEN_MISS = """s.missed IS NOT NULL AND (SELECT state FROM onceper_jobs WHERE key = s.missed) = 'skipped'
    AND NOT EXISTS (SELECT 1 FROM onceper_jobs WHERE key > s.missed AND key < s.name || ':rule:' || s.id || ';')"""


class Rules:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._db = database
        self._jobs = jobs

    def add(self, session: Session, rule: RuleRow) -> bool:
        sql = f"""INSERT INTO onceper_rules ({_COLUMNS}) SELECT {", ".join(f":{name}" for name in rule._fields)}
            WHERE {schema.serves()} ON CONFLICT DO NOTHING RETURNING 1"""
        return bool(schema.guarded(self._db, session, sql, rule._asdict()))

    def find(self, session: Session, limit: int, offset: int = 0, **where: str | None) -> list[RuleRow]:
        """Oldest first. `where` takes id, name, key, state, subject and key_prefix."""
        params: dict[str, Any] = {name: value for name, value in where.items() if value is not None}
        terms = [f"{name} = :{name}" for name in params if name != "key_prefix"]
        if "key_prefix" in params:
            terms.append("key >= :key_prefix AND key < :key_end")
            params["key_end"] = params["key_prefix"] + AFTER_ALL
        sql = f"""SELECT {_COLUMNS} FROM onceper_rules WHERE {" AND ".join(terms) or "TRUE"}
            ORDER BY id LIMIT :limit OFFSET :offset"""
        return list(map(RuleRow._make, session(sql, params | {"limit": limit, "offset": offset})))

    def lock(self, session: Session, id: str) -> RuleRow | None:
        """Read a rule, and keep the leader off it until the session's transaction ends."""
        sql = f"UPDATE onceper_rules SET revision = revision WHERE id = :id AND {schema.serves()} RETURNING {_COLUMNS}"
        rows = schema.guarded(self._db, session, sql, {"id": id})
        return RuleRow._make(rows[0]) if rows else None

    def replace(self, session: Session, rule: RuleRow) -> bool:
        changes = ", ".join(f"{name} = :{name}" for name in rule._fields if name not in ("id", "revision"))
        sql = f"""UPDATE onceper_rules SET {changes}, revision = revision + 1
            WHERE id = :id AND revision = :revision AND {schema.serves()} RETURNING 1"""
        return bool(schema.guarded(self._db, session, sql, rule._asdict()))

    def ran_by_hand(self, session: Session, id: str) -> None:
        """That makes up for an occurrence that it missed."""
        session("UPDATE onceper_rules SET missed = NULL, revision = revision + 1 WHERE id = :id", {"id": id})

    def delete(self, session: Session, id: str) -> bool:
        sql = f"DELETE FROM onceper_rules WHERE id = :id AND {schema.serves()} RETURNING 1"
        return bool(schema.guarded(self._db, session, sql, {"id": id}))

    def first_due(self, after: float | None = None) -> float | None:
        sql = "SELECT min(next_at) FROM onceper_rules WHERE state = 'active'"
        [(at,)] = self._db.read(sql if after is None else f"{sql} AND next_at > :after", {"after": after}, urgent=True)
        return None if at is None else float(at)

    def due(self, by: float, limit: int, *, lock: bool = True) -> list[DueRule]:
        """Those due by then, but for any that a pause holds or, with `lock`, a user's open transaction.

        One that catches up an occurrence at a time is left out too, until the job of the one before has ended.
        """
        sql = f"""SELECT {_WITHOUT_PAYLOAD}, {self._db.size.format("payload")} FROM onceper_rules s
            WHERE state = 'active' AND next_at <= :by AND NOT {_AWAITS_ITS_TURN}
              AND NOT EXISTS (SELECT 1 FROM onceper_pauses WHERE name = '*')
              AND name NOT IN (SELECT name FROM onceper_pauses)
            ORDER BY next_at LIMIT :limit {self._db.skip_locked * lock}"""
        rows = self._db.read(sql, {"by": by, "limit": limit})
        return [DueRule(RuleRow._make(row[:-1]), row[-1]) for row in rows]

    def payloads(self, ids: Sequence[str]) -> dict[str, str]:
        sql = f"SELECT id, payload FROM onceper_rules WHERE id IN (SELECT id FROM {self._db.rows(id=str)})"
        return dict(self._db.read(sql, {"rows": pack([[id] for id in ids])}))

    def busy(self, session: Session, ids: Sequence[str]) -> dict[str, bool]:
        """Of these rules, those that may not overlap, and whether each has a job waiting or running.

        Whoever makes a rule's job adds to its revision. So a "no" holds for as long as a revision read before it does.
        """
        sql = f"""SELECT id, EXISTS ({_ITS_JOBS_GOING}) FROM onceper_rules s
            WHERE id IN (SELECT id FROM {self._db.rows(id=str)}) AND overlap = 0"""
        rows = session(sql, {"rows": pack([[id] for id in ids])}) if ids else []
        return {id: bool(is_busy) for id, is_busy in rows}

    def ahead(self, of: float, after_id: str, limit: int) -> list[RuleRow]:
        """Those that have been moved on beyond an instant, without their payloads."""
        sql = f"""SELECT {_WITHOUT_PAYLOAD} FROM onceper_rules
            WHERE id > :id AND state || '' = 'active' AND cursor > :of ORDER BY id LIMIT :limit"""
        return list(map(RuleRow._make, self._db.read(sql, {"of": of, "id": after_id, "limit": limit})))

    def held_back(self, session: Session, name: str) -> bool:
        sql = "SELECT 1 FROM onceper_pauses WHERE activity = 'scheduling' AND name IN ('*', :name)"
        return bool(session(sql, {"name": name}))

    def advance(self, rules: Sequence[RuleRow], jobs: Sequence[NewJob], followers: Sequence[Follower]) -> set[str]:
        """In one transaction, move on each rule whose revision still stands and insert its jobs. Returns their ids."""
        db, writer = self._db, os.urandom(8).hex()
        changes = ", ".join(f"{name} = r.{name}" for name in _ADVANCED[2:])
        sql = f"""UPDATE onceper_rules AS s SET {changes}, revision = r.revision + 1, writer = :writer
            FROM {db.rows(**typed(RuleRow, _ADVANCED))}
            WHERE s.{db.row_id} = (SELECT {db.row_id} FROM onceper_rules WHERE id = r.id {db.skip_locked})
              AND s.revision = r.revision RETURNING {db.returned("s", "id")}"""
        rows = pack([(r.id, r.revision, r.state, r.cursor, r.next_at, r.error, r.missed) for r in rules])
        ours = "(SELECT writer FROM onceper_rules WHERE id = r.rule_id) = :writer"
        insertions = [self._jobs.insertion(NewJobs.of(jobs), ours, "1", writer=writer)] if jobs else []
        insertions += map(self._jobs.following, followers)
        return {id for (id,) in db.batch([(sql, {"rows": rows, "writer": writer}), *insertions])[0]}

    def outcomes(self, session: Session, spans: Sequence[tuple[str, str]]) -> dict[str, tuple[Row, int]]:
        """For each rule with an ended job between these two keys: its newest, and how many have failed in a row."""

        def newest(states: str) -> str:
            return f"""(SELECT key FROM onceper_jobs WHERE key > r.low AND key < r.high AND state || '' IN ({states})
                ORDER BY key DESC LIMIT 1)"""

        failures = f"""(SELECT count(*) FROM onceper_jobs WHERE key > coalesce({newest("'done'")}, r.low)
            AND key < r.high AND state || '' IN ('failed', 'unknown'))"""
        sql = f"""SELECT {COLUMNS}, {failures} FROM {self._db.rows(low=str, high=str)}
            CROSS JOIN onceper_jobs j WHERE j.key = {newest("'done', 'failed', 'unknown', 'cancelled'")}"""
        found = [(Row._make(row[:-1]), row[-1]) for row in session(sql, {"rows": pack(spans)})]
        return {job.rule_id or "": (job, count) for job, count in found}

    def broken(self) -> dict[str, int]:
        """How many rules are set aside as broken, by job name."""
        return dict(self._db.read("SELECT name, count(*) FROM onceper_rules WHERE state = 'broken' GROUP BY name"))

    def missed(self) -> dict[str, tuple[int, str]]:
        """By job name, how many rules have an open miss, and the id of one."""
        sql = f"SELECT name, count(*), min(id) FROM onceper_rules s WHERE {_HAS_AN_OPEN_MISS} GROUP BY name"
        return {name: (count, id) for name, count, id in self._db.read(sql)}

    def open_misses(self, keys: Sequence[str]) -> set[str]:
        """Those of these jobs that are a rule's open miss."""
        sql = f"""SELECT missed FROM onceper_rules s
            WHERE missed IN (SELECT key FROM {self._db.rows(key=str)}) AND {_HAS_AN_OPEN_MISS}"""
        return {key for (key,) in self._db.read(sql, {"rows": pack([[key] for key in keys])})}
