"""A rule as users see it, with what its jobs came to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from onceper.engine.runtime import Runtime
from onceper.model import keys
from onceper.model.job import Kind, State
from onceper.model.pauses import holds
from onceper.model.payloads import plain_text
from onceper.model.records import JobRecord, moment, record
from onceper.model.rules import RuleRow, RuleState
from onceper.model.ticks import schedule_of
from onceper.schedule import SpecError
from onceper.store.database import Session
from onceper.support.instants import to_datetime

_STUCK = "no live worker reads version {0.version} of its payload: give {0.name} an upgrade=, or update the payload"


@dataclass(frozen=True)
class Rule:
    id: str
    job: str
    key: str | None
    schedule: str  # text that `parse` reads back, given the zone
    zone: str
    catch_up: str
    attempts: int | None  # None: as many as its job states, or else one
    overlap: bool
    state: RuleState
    held: bool  # it is active, but a pause of its job or of everything holds it
    created_at: datetime
    next_run_at: datetime | None
    last_run_at: datetime | None
    last_outcome: State | None
    last_error: str | None
    failures: int  # in a row
    last_job: JobRecord | None = field(repr=False)  # None too once it has been pruned
    payload_json: str = field(repr=False)

    @property
    def paused(self) -> bool:
        return self.state == RuleState.PAUSED

    @property
    def payload(self) -> Any:
        return json.loads(self.payload_json)

    @property
    def description(self) -> str:
        """The schedule in plain English."""
        try:
            return schedule_of(self.schedule, self.zone).describe()
        except SpecError:
            return "Unreadable"


def described(runtime: Runtime, session: Session, rows: Sequence[RuleRow]) -> list[Rule]:
    if not rows:
        return []
    outcomes = runtime.store.rules.outcomes(session, [_keys_that_count(row) for row in rows])
    live = runtime.store.workers.live_names(runtime.now(), session)
    worked_on = {name for name, version in live if version}
    pauses = runtime.store.names.pauses(session)
    rules = []
    for row in rows:
        last, failures = outcomes.get(row.id, (None, 0))
        is_stuck = row.name in worked_on and (row.name, row.version) not in live
        is_held = any(holds(pause.name, pause.activity, Kind.RULE, [row.name]) for pause in pauses)
        rules.append(_rule(row, record(last) if last else None, failures, is_stuck=is_stuck, is_held=is_held))
    return rules


def _keys_that_count(row: RuleRow) -> tuple[str, str]:
    """The range of its jobs' keys. Those from before the newest success that was pruned say nothing about today."""
    prefix = keys.of_rule(row.name, row.id)
    return f"{prefix}:{row.pruned_success or ''}", f"{prefix};"


def _rule(row: RuleRow, last_job: JobRecord | None, failures: int, *, is_stuck: bool, is_held: bool) -> Rule:
    last_run_at, last_outcome, last_error = None, None, None
    if last_job:
        last_run_at, last_outcome, last_error = last_job.tick, last_job.state, last_job.error
    elif row.pruned_success:
        last_run_at, last_outcome = keys.tick_in(row.pruned_success), State.DONE
    return Rule(
        id=row.id,
        job=row.name,
        key=row.key,
        schedule=row.schedule,
        zone=row.zone,
        catch_up=row.catch_up,
        attempts=row.attempts or None,
        overlap=bool(row.overlap),
        state=RuleState(row.state),
        held=is_held and row.state == RuleState.ACTIVE,
        created_at=to_datetime(row.created_at),
        next_run_at=moment(row.next_at),
        last_run_at=last_run_at,
        last_outcome=last_outcome,
        last_error=row.error or (_STUCK.format(row) if is_stuck else last_error),
        failures=failures,
        last_job=last_job,
        payload_json=plain_text(row.payload),
    )
