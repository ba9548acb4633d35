"""`app.rules`: recurring work that is data, which an application's own users can edit while it runs."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar
from zoneinfo import ZoneInfo

from onceper.definition import check_option, one_of
from onceper.engine.enqueueing import Enqueued
from onceper.engine.repairs import operator
from onceper.engine.runtime import Runtime
from onceper.errors import InvalidInput, NotFound, Refused
from onceper.jobs import Job
from onceper.model import history, keys
from onceper.model.rules import RuleRow, RuleState, caught_up, from_now, hooks_for, occurrence
from onceper.model.ticks import CatchUp, after
from onceper.ops.handles import handle
from onceper.ops.jobs import check_page
from onceper.ops.rule_records import Rule, described
from onceper.registry import Registry
from onceper.schedule import Schedule, SpecError, parse
from onceper.store.database import Session
from onceper.store.jobs import NewJobs
from onceper.support.redact import storable
from onceper.support.threads import twin

T = TypeVar("T")

UNCHANGED: Any = object()

_check_state = one_of([state.value for state in RuleState])


class Rules:
    """A rule is named by its id or by itself. With `connection`, a write commits with that connection's transaction."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @property
    def _runtime(self) -> Runtime:
        return self._registry.runtime

    def create(
        self,
        job: Job[T] | str,
        payload: T,
        schedule: str | Schedule,
        *,
        zone: str | ZoneInfo | None = None,
        key: str | None = None,
        catch_up: CatchUp = "latest",
        attempts: int | None = None,
        overlap: bool = True,
        connection: object = None,
    ) -> Rule:
        """Run `job` at each occurrence from now on. If the job has a rule with this key, return that one unchanged.

        Without `attempts`, an occurrence gets those that the job states, or else one.
        With `overlap=False`, an occurrence is skipped while the rule has a job waiting or running.
        """
        runtime, target = self._runtime, handle(self._registry, job)
        parsed = _zoned(schedule, zone or self._registry.zone)
        text = target.codec.encode(payload)
        check_option("catch_up", catch_up)
        key = None if key is None else keys.checked(key, "key")
        now = runtime.now()
        row = RuleRow(
            id=keys.unique(),
            name=target.lane.name,
            key=key,
            version=target.lane.version,
            payload=text,
            schedule=str(parsed),
            zone=parsed.zone.key,
            catch_up=catch_up,
            attempts=0 if attempts is None else check_option("attempts", attempts),
            created_at=now,
            cursor=now,
            next_at=after(parsed, now),
            ends_at=_end(parsed),
            overlap=_flag(overlap),
            subject=target.subject_of(payload, text),
            priority=target.priority,
        )
        with self._writing(connection) as session:
            # It tries again if the rule that has the key is deleted between the insert and the read.
            while not (row.next_at and runtime.store.rules.add(session, row)):
                if key and (same := runtime.store.rules.find(session, 1, name=row.name, key=key)):
                    return described(runtime, session, same)[0]
                _must_fire(row)
            return described(runtime, session, [row])[0]

    def get(self, rule: Rule | str) -> Rule | None:
        store = self._runtime.store
        rows = store.rules.find(store.database.read, 1, id=_id(rule))
        return described(self._runtime, store.database.read, rows)[0] if rows else None

    def require(self, rule: Rule | str) -> Rule:
        """As `get`, but an id that no rule has raises `NotFound`."""
        return self.get(rule) or missing(rule)

    def list(
        self,
        *,
        job: Job[Any] | str | None = None,
        state: str | None = None,
        key: str | None = None,
        key_prefix: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> builtins.list[Rule]:
        """The matching rules, oldest first."""
        store = self._runtime.store
        if state is not None:
            state = _check_state(state.strip().lower(), "state")
        given = {"name": job.name if isinstance(job, Job) else job, "key": key, "key_prefix": key_prefix}
        where = {name: text and storable(text) for name, text in given.items()}
        check_page(limit, offset)
        rows = store.rules.find(store.database.read, 2**62 if limit is None else limit, offset, state=state, **where)
        return described(self._runtime, store.database.read, rows)

    def update(
        self,
        rule: Rule | str,
        *,
        payload: Any = UNCHANGED,
        schedule: str | Schedule | None = None,
        zone: str | ZoneInfo | None = None,
        catch_up: CatchUp | None = None,
        attempts: int | None = None,
        overlap: bool | None = None,
        connection: object = None,
    ) -> Rule:
        """Edit a rule from now on. An occurrence that is already due still happens, as the rule stood."""
        changes: dict[str, Any] = {}
        if catch_up is not None:
            changes["catch_up"] = check_option("catch_up", catch_up)
        if attempts is not None:
            changes["attempts"] = check_option("attempts", attempts)
        if overlap is not None:
            changes["overlap"] = _flag(overlap)

        def edit(session: Session, row: RuleRow, now: float) -> RuleRow:
            new = row._replace(**changes)
            if payload is not UNCHANGED:
                target = handle(self._registry, row.name)
                text = target.codec.encode(payload)
                new = new._replace(payload=text, version=target.version)
                if self._registry.definitions:  # without the code, they stay as they were
                    new = new._replace(subject=target.subject_of(payload, text), priority=target.priority)
            if zone or schedule is not None:
                keeps_schedule = schedule is None or schedule == row.schedule
                parsed = _zoned(row.schedule if schedule is None else schedule, zone or row.zone)
                if keeps_schedule and zone:
                    parsed = parsed.in_zone(zone)
                new = new._replace(schedule=str(parsed), zone=parsed.zone.key, ends_at=_end(parsed))
            rescheduled = (new.schedule, new.zone) != (row.schedule, row.zone)
            if rescheduled:
                _must_fire(from_now(new, now))
            is_due = row.next_at is not None and row.next_at <= now
            if row.state == RuleState.PAUSED or not (is_due or rescheduled):
                return new
            if not is_due:
                return from_now(new, now)
            return self._after_what_is_due(session, row, new, now, rescheduled=rescheduled)

        return self._change(rule, edit, connection)

    def pause(self, rule: Rule | str, *, connection: object = None) -> Rule:
        def edit(session: Session, row: RuleRow, now: float) -> RuleRow:
            if row.next_at is not None and row.next_at <= now:
                why = "the rule was paused before its job was made"
                passed = occurrence(row, row.next_at, now).skipped("paused", why)
                self._runtime.store.jobs.add(NewJobs.of([passed]), session)
            return row._replace(state=RuleState.PAUSED.value, next_at=None) if row.state == RuleState.ACTIVE else row

        return self._change(rule, edit, connection)

    def resume(self, rule: Rule | str, *, connection: object = None) -> Rule:
        """Go on from the next occurrence. Nothing is owed for the time between."""

        def edit(session: Session, row: RuleRow, now: float) -> RuleRow:
            return from_now(row, now) if row.state in (RuleState.PAUSED, RuleState.BROKEN) else row

        return self._change(rule, edit, connection)

    def delete(self, rule: Rule | str, *, connection: object = None) -> bool:
        """Returns whether there was such a rule. The jobs that it made stay."""
        with self._writing(connection) as session:
            return self._runtime.store.rules.delete(session, _id(rule))

    def run_now(
        self, rule: Rule | str, *, key: str | None = None, by: str | None = None, connection: object = None
    ) -> Enqueued:
        """Queue one more job, even for a paused rule; with a `key`, once for that key. The schedule stays as it was.

        Raises `Refused` if the rule may not overlap and has a job waiting or running.
        """
        runtime, occasion = self._runtime, keys.asked_for(key)
        store, now, joined = runtime.store, runtime.now(), runtime.joined(connection)
        with self._writing(connection) as session:
            row = store.rules.lock(session, _id(rule)) or missing(rule)
            schedule = keys.of_rule(row.name, row.id)
            job = occurrence(row, now, now)._replace(
                key=keys.by_hand(schedule, now),
                history=history.begun(now, what="run_now", by=operator(by)),
                schedule_id=schedule,
                occasion=occasion,
            )
            if self._is_busy(session, row) or not store.jobs.add(NewJobs.like(job), session):
                if occasion and (earlier := store.jobs.on_occasions([(schedule, occasion)], session)):
                    return Enqueued(earlier[schedule, occasion], False).of(self._registry)
                raise Refused(f"the rule {row.id} may not overlap, and has a job waiting or running")
            store.rules.ran_by_hand(session, row.id)
        runtime.wake([str(job.placed)], joined)
        return Enqueued(job.key, True).of(self._registry)

    acreate = twin(create)
    aget = twin(get)
    alist = twin(list)
    aupdate = twin(update)
    apause = twin(pause)
    aresume = twin(resume)
    adelete = twin(delete)
    arun_now = twin(run_now)

    @contextmanager
    def _writing(self, connection: object) -> Iterator[Session]:
        runtime = self._runtime
        if joined := runtime.joined(connection):
            yield joined
        else:
            with runtime.store.database.transaction() as session:
                yield session

    def _is_busy(self, session: Session, row: RuleRow) -> bool:
        return not row.overlap and any(self._runtime.store.rules.busy(session, [row.id]).values())

    def _after_what_is_due(
        self, session: Session, old: RuleRow, new: RuleRow, now: float, *, rescheduled: bool
    ) -> RuleRow:
        """Make the jobs that the rule owed before its edit, and return the edited rule moved past them."""
        store = self._runtime.store
        is_held = store.rules.held_back(session, old.name)
        is_busy = self._is_busy(session, old)
        if not rescheduled and (is_held or (is_busy and old.catch_up == "all")):
            return new  # an occurrence stays owed while a pause of the app holds it back, or it awaits its turn
        moved, jobs = caught_up(old, now, is_busy=is_busy, may_wait=not rescheduled)
        if is_held:
            why = "its schedule was changed while scheduling was paused"
            jobs = [job if job.error_class else job.skipped("paused", why) for job in jobs]
        if jobs:
            store.jobs.add(NewJobs.of(jobs), session)
        for hook in hooks_for(old, jobs, self._registry.trouble_hooks, now):
            session(*store.jobs.following(hook))
        return from_now(new, now if rescheduled else moved.cursor)._replace(missed=moved.missed)

    def _change(self, rule: Rule | str, edit: Callable[[Session, RuleRow, float], RuleRow], connection: object) -> Rule:
        runtime = self._runtime
        with self._writing(connection) as session:
            while True:  # more than once only on a connection in autocommit, where the lock does not last
                row = runtime.store.rules.lock(session, _id(rule)) or missing(rule)
                new = edit(session, row, runtime.now())
                if runtime.store.rules.replace(session, new):
                    return described(runtime, session, [new])[0]


def _id(rule: Rule | str) -> str:
    return rule.id if isinstance(rule, Rule) else storable(str(rule))


def missing(rule: Rule | str) -> NoReturn:
    raise NotFound(f"there is no rule with the id {_id(rule)!r}")


def _flag(overlap: object) -> int:
    if not isinstance(overlap, bool):
        raise InvalidInput(f"overlap must be True or False, not {overlap!r}")
    return int(overlap)


def _zoned(schedule: str | Schedule, zone: str | ZoneInfo | None) -> Schedule:
    parsed = parse(schedule, zone)
    if parsed.local:
        raise InvalidInput("a rule needs a zone, since replicas may differ in theirs: pass zone= here or to App")
    return parsed


def _end(schedule: Schedule) -> float | None:
    return schedule.counted_end.timestamp() if schedule.counted_end else None


def _must_fire(row: RuleRow) -> None:
    if row.next_at is None:
        raise SpecError("its last occurrence is in the past, so it would never fire", row.schedule)
