"""A rule as users see it, with what its jobs came to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from onceper.engine.runtime import Runtime
from onceper.model import keys
from onceper.model.job import State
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
    # What is older than the newest success that was pruned says nothing about today.
    spans = [(f"{keys.of_rule(r.name, r.id)}:{r.pruned_success or ''}", f"{keys.of_rule(r.name, r.id)};") for r in rows]
    outcomes = runtime.store.rules.outcomes(session, spans) if rows else {}
    rules = []
    live = runtime.store.workers.live_names(runtime.now(), session) if rows else set()
    worked = {name for name, version in live if version}
    for row in rows:
        stuck = row.name in worked and (row.name, row.version) not in live
        last, failures = outcomes.get(row.id, (None, 0))
        job = last and record(last)
        pruned_at = keys.tick_in(row.pruned_success) if row.pruned_success else None
        rules.append(
            Rule(
                id=row.id,
                job=row.name,
                key=row.key,
                schedule=row.schedule,
                zone=row.zone,
                catch_up=row.catch_up,
                attempts=row.attempts or None,
                overlap=bool(row.overlap),
                state=RuleState(row.state),
                created_at=to_datetime(row.created_at),
                next_run_at=moment(row.next_at),
                last_run_at=job.tick if job else pruned_at,
                last_outcome=job.state if job else State.DONE if pruned_at else None,
                last_error=row.error or (_STUCK.format(row) if stuck else job.error if job else None),
                failures=failures,
                last_job=job or None,
                payload_json=plain_text(row.payload),
            )
        )
    return rules
