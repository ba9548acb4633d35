"""Counting and finding jobs, without scanning history."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from onceper.model.job import GOING, Lane, Row, State, Total, Version
from onceper.store.database import AFTER_ALL, Database, Statement, pack
from onceper.store.jobs import Jobs


class Failing(NamedTuple):
    """Some of a name's jobs that are being retried."""

    jobs: int
    attempts: int  # that they have spent
    since: float  # the first one's first failure


FAILING_SAMPLE = 500
NEWEST_GOING = 5000  # of a subject's jobs, which are sorted by when they are due

_GROUP = "name, kind, period, again, state, error_class"
_RESTS = """EXISTS (SELECT 1 FROM onceper_rests s WHERE s.name = j.name AND s.since IS NOT NULL
    AND s.target IN ('subject:' || j.subject, 'origin:' || j.origin))"""
_SPAN = "key >= :start AND key < :end"


class Spread(NamedTuple):
    subject: str | None
    origin: str | None
    jobs: int
    sample: str  # the key of one


@dataclass(frozen=True)
class Filter:
    """The jobs that match every field that is given."""

    name: str | None = None
    states: tuple[str, ...] = tuple(State)
    period: str | None = None
    error_class: str | None = None
    subject: str | None = None
    key_parts: tuple[str, ...] = ()  # the key goes on with one of these after the name and its colon
    key_prefix: str | None = None
    kind: str | None = None
    origin: str | None = None
    other_periods: tuple[str, ...] = ()  # these match as `period` does
    not_subjects: tuple[str, ...] = ()
    not_origins: tuple[str, ...] = ()

    @property
    def fits_totals(self) -> bool:
        """Whether the totals can count its matches. They know nothing of keys, subjects and origins."""
        return self == Filter(
            self.name, self.states, self.period, self.error_class, kind=self.kind, other_periods=self.other_periods
        )

    def admits(self, total: Total) -> bool:
        return (
            total.jobs > 0
            and total.state in self.states
            and (self.period in (None, total.period) or total.period in self.other_periods)
            and self.kind in (None, total.kind)
            and self.error_class in (None, total.error_class)
        )


def _exclusions(where: Filter) -> tuple[list[str], dict[str, str]]:
    """The conditions that leave out a filter's subjects and origins, and their parameters."""
    terms, params = [], dict[str, str]()
    for column, values in {"subject": where.not_subjects, "origin": where.not_origins}.items():
        if own := {f"not_{column}_{number}": value for number, value in enumerate(values)}:
            terms.append(f"coalesce({column}, '') NOT IN ({', '.join(f':{name}' for name in own)})")
            params |= own
    return terms, params


class Search:
    def __init__(self, database: Database, jobs: Jobs) -> None:
        self._db = database
        self._jobs = jobs

    def totals(self, name: str | None = None, kind: str | None = None) -> list[Total]:
        given = {column: value for column, value in {"name": name, "kind": kind}.items() if value is not None}
        sql = f"""SELECT {_GROUP}, CAST(sum(jobs) AS bigint), CAST(sum(pruned) AS bigint) FROM onceper_counts
            WHERE {" AND ".join(f"{column} = :{column}" for column in given) or "TRUE"}
            GROUP BY {_GROUP} HAVING sum(jobs) <> 0 OR sum(pruned) <> 0 ORDER BY {_GROUP}"""
        return list(map(Total._make, self._db.read(sql, given)))

    def rows(self, where: Filter, limit: int | None = None, offset: int = 0) -> list[Row]:
        """The matching jobs, newest first: by when they finished, else by when they are due."""
        found: dict[str, Row] = {}
        with self._db.snapshot():
            keys = self.keys(where, limit, offset)
            for start in range(0, len(keys), 1000):
                found |= self._jobs.get(keys[start : start + 1000])
        return [found[key] for key in keys if key in found]

    def newest(self, names: Sequence[str], count: int, *, started: bool = False) -> dict[str, list[Row]]:
        """The last jobs of each name in the order of their keys, which for ticks is that of time."""
        last = f"""SELECT key FROM onceper_jobs WHERE key > r.name || ':' AND key < r.name || ';'
            AND kind NOT IN ('replay', 'relist') {"AND started_at IS NOT NULL" * started}
            ORDER BY key DESC LIMIT {int(count)}"""
        sql = f"SELECT (SELECT {self._db.lines.format('key')} FROM ({last}) AS last) FROM {self._db.rows(name=str)}"
        lists = self._db.read(sql, {"rows": pack([[name] for name in names])})
        found: dict[str, list[Row]] = {}
        rows = self._jobs.get([key for (keys,) in lists if keys for key in keys.split("\n")])
        for key in sorted(rows, reverse=True):
            found.setdefault(rows[key].name, []).append(rows[key])
        return found

    def oldest(self, column: Literal["doubt_since", "failing_since"], names: Sequence[str]) -> dict[str, float]:
        """Since when each name has had a job in doubt, or one that is being retried, apart from those that rest."""
        oldest = f"""SELECT {column} FROM onceper_jobs j
            WHERE {column} IS NOT NULL AND j.name = r.name AND NOT {_RESTS} ORDER BY {column} LIMIT 1"""
        sql = f"SELECT name, ({oldest}) FROM {self._db.rows(name=str)}"
        rows = self._db.read(sql, {"rows": pack([[name] for name in names])})
        return {name: since for name, since in rows if since is not None}

    def last_successes(self, groups: Sequence[tuple[str, str]]) -> dict[str, float]:
        """When each name last had a job done. Each group is a name and a kind."""
        last = """SELECT finished_at FROM onceper_jobs j
            WHERE finished_at IS NOT NULL AND j.name = r.name AND j.state = 'done' AND j.kind = r.kind
            ORDER BY finished_at DESC LIMIT 1"""
        sql = f"SELECT name, max(({last})) FROM {self._db.rows(name=str, kind=str)} GROUP BY name"
        rows = self._db.read(sql, {"rows": pack(groups)}) if groups else []
        return {name: at for name, at in rows if at is not None}

    def failing_after(self, instants: Sequence[tuple[str, float]]) -> dict[str, Failing]:
        """For each name, the jobs that are being retried and whose last try began after the name's instant.

        It looks at those that have been failing longest, and so costs the same whatever the backlog.
        """
        sql = f"""SELECT count(*), sum(spent), min(failing_since) FROM (
                SELECT failing_since, spent, started_at FROM onceper_jobs j
                WHERE name = :name AND failing_since IS NOT NULL AND NOT {_RESTS}
                ORDER BY failing_since LIMIT {FAILING_SAMPLE}
            ) AS longest WHERE spent > 0 AND started_at > :at"""
        statements: list[Statement] = [(sql, {"name": name, "at": at}) for name, at in instants]
        answers = self._db.read_many(statements) if statements else []
        return {name: Failing._make(row) for (name, _), [row] in zip(instants, answers, strict=True) if row[0]}

    def spread(self, name: str, state: str, error_class: str, limit: int) -> list[Spread]:
        """Whom the newest jobs of one name, state and class were for, and where they went."""
        sql = """SELECT subject, origin, count(*), max(key) FROM (
                SELECT subject, origin, key FROM onceper_jobs
                WHERE name = :name AND state = :state AND error_class = :error_class AND finished_at IS NOT NULL
                ORDER BY finished_at DESC LIMIT :limit
            ) AS newest GROUP BY subject, origin"""
        params = {"name": name, "state": state, "error_class": error_class, "limit": limit}
        return list(map(Spread._make, self._db.read(sql, params)))

    def keys(self, where: Filter, limit: int | None = None, offset: int = 0) -> list[str]:
        return [job.key for job in self.versions(where, limit, offset)]

    def versions(self, where: Filter, limit: int | None = None, offset: int = 0) -> list[Version]:
        end = None if limit is None else offset + limit
        with self._db.snapshot():  # or a job that moves from one range to another could be in neither
            statements = [
                (sql + ("" if end is None else f" LIMIT {int(end)}"), p) for sql, p in self._ranges(where, end)
            ]
            ranges = self._db.read_many(statements) if statements else []
        merged = dict.fromkeys(row[1:] for row in heapq.merge(*ranges, key=lambda row: -row[0]))
        return list(map(Version._make, itertools.islice(merged, offset, end)))

    def _ranges(self, where: Filter, end: int | None) -> Iterator[Statement]:
        """One query for each range of an index that the totals say holds a match."""
        totals = [total for total in self.totals(where.name, where.kind) if where.admits(total)]
        if not where.other_periods:
            yield from self._ranges_among(where, totals, end)
            return
        for period in {total.period for total in totals}:
            own = [total for total in totals if total.period == period]
            yield from self._ranges_among(replace(where, period=period, other_periods=()), own, end)

    def _ranges_among(self, where: Filter, totals: list[Total], end: int | None) -> Iterator[Statement]:
        given = {name: getattr(where, name) for name in ("period", "error_class", "kind", "origin")}
        given = {name: value for name, value in given.items() if value is not None}
        exclusions, excluded = _exclusions(where)
        rest = "".join(f" AND {term}" for term in [*(f"{name} = :{name}" for name in given), *exclusions])

        def select(when: str, condition: str, also: str = "", **params: Any) -> Statement:
            sql = f"SELECT {when}, key, id, revision FROM onceper_jobs WHERE {also}{condition}{rest} ORDER BY 1 DESC"
            return sql, given | excluded | params

        states = ", ".join(f"'{State(state)}'" for state in where.states)
        if where.subject is not None and totals:
            yield from self._of_subject(where, totals, end)
            return

        prefix = where.key_prefix or ""
        if ":" not in prefix.removesuffix(":"):  # it only narrows down the names
            totals, prefix = [total for total in totals if f"{total.name}:".startswith(prefix)], ""
        if not where.key_parts and not prefix:
            yield from self._in_time(where, totals, select)
            return
        for name, part in itertools.product({total.name for total in totals}, where.key_parts or [""]):
            shorter, start = sorted([f"{name}:{part}", prefix], key=len)
            if not start.startswith(shorter):
                continue
            span, own = {"start": start, "end": start + AFTER_ALL}, [t for t in totals if t.name == name]
            # A range of keys is read whole and sorted. Where it is wide, it is less work to pass over the other jobs.
            if self._holds(span, sum(total.jobs for total in own) // 2):
                in_span = "key || '' >= :start AND key || '' < :end AND "  # keeps the planner off the index of keys
                yield from self._in_time(where, own, partial(select, also=in_span, **span))
            else:
                yield select("coalesce(finished_at, run_at)", f"{_SPAN} AND state || '' IN ({states})", **span)

    @staticmethod
    def _of_subject(where: Filter, totals: list[Total], end: int | None) -> Iterator[Statement]:
        """The concatenations keep the planner on the indexes of subjects."""
        given = {name: getattr(where, name) for name in ("error_class", "kind", "origin")}
        terms = ["subject = :subject", *(f"{name} || '' = :{name}" for name in given if given[name] is not None)]
        if where.key_prefix:
            terms.append("substr(key, 1, length(:prefix)) = :prefix")
        parts = {f"part_{number}": part for number, part in enumerate(where.key_parts)}
        if parts:
            begins = [f"substr(key, length(name) + 2, length(:{part})) = :{part}" for part in parts]
            terms.append(f"({' OR '.join(begins)})")
        exclusions, excluded = _exclusions(where)
        params = given | parts | excluded
        params |= {"subject": where.subject, "prefix": where.key_prefix, "period": where.period}
        matching = f"onceper_jobs WHERE {' AND '.join([*terms, *exclusions])}"
        for name, state in sorted({(total.name, total.state) for total in totals}):
            if where.period:
                found = f"{matching} AND period = :period AND name || '' = :name AND state || '' = :state"
            elif state in GOING:
                newest = f"ORDER BY id DESC LIMIT {max(end, NEWEST_GOING)}" if end is not None else ""
                found = f"""(SELECT run_at, key, id, revision FROM {matching}
                    AND name = :name AND finished_at IS NULL AND state || '' = :state {newest}) AS going"""
            else:
                found = f"{matching} AND name = :name AND finished_at IS NOT NULL AND state = :state"
            when = "run_at" if state in GOING else "finished_at"
            yield (
                f"SELECT {when}, key, id, revision FROM {found} ORDER BY 1 DESC",
                params | {"name": name, "state": state},
            )

    def _holds(self, span: dict[str, str], count: int) -> bool:
        """Whether more keys than this lie in the span."""
        return bool(self._db.read(f"SELECT 1 FROM onceper_jobs WHERE {_SPAN} LIMIT 1 OFFSET {int(count)}", span))

    def _in_time(self, where: Filter, totals: list[Total], select: Callable[..., Statement]) -> Iterator[Statement]:
        """The ranges that an index holds in the order of time."""
        if queued := {total.name for total in totals if total.state == State.QUEUED}:
            for lane in self._jobs.lanes():
                if Lane.parse(lane).name in queued:
                    yield select("run_at", "state = 'queued' AND lane = :lane", lane=lane)
        for name in {total.name for total in totals if total.state == State.RUNNING}:
            yield select("run_at", "state = 'running' AND name = :name", name=name)
        finished = "finished_at IS NOT NULL AND name = :name AND state = :state"
        groups = {(t.name, t.state, t.kind) for t in totals if t.state not in (State.QUEUED, State.RUNNING)}
        for name, state, kind in sorted(groups):
            by_kind = "" if where.period or where.error_class else " AND kind = :kind"
            yield select("finished_at", finished + by_kind, name=name, state=state, kind=kind)
