"""Notes which jobs are left to drains, so that `status` does not take the time between two for a missing worker."""

import json

from onceper.engine.plan import Plan
from onceper.engine.runtime import Runtime
from onceper.model.retention import NameRow


def record(runtime: Runtime, plan: Plan) -> None:
    """A drain notes the versions that it reads of each name. A resident worker takes that note away."""
    names, works = runtime.store.names, set(plan.works)
    noted = {row: _noted(row, plan) for row in names.all().values() if row.name in works}
    names.note_drains([new for row, new in noted.items() if new != row])


def forget_removed(runtime: Runtime, plan: Plan) -> None:
    """No drain will come for a name that has left the app's code."""
    names = runtime.store.names
    removed = [row for row in names.all().values() if row.drained_by == plan.app and row.name not in plan.handlers]
    names.note_drains(list(map(_undrained, removed)))


def versions(row: NameRow) -> list[int]:
    return list(json.loads(row.drained_versions or "[]"))


def _noted(row: NameRow, plan: Plan) -> NameRow:
    if not plan.drains:
        return _undrained(row)
    return row._replace(drained_by=plan.app, drained_versions=json.dumps(list(plan.handlers[row.name].versions)))


def _undrained(row: NameRow) -> NameRow:
    return row._replace(drained_by=None, drained_versions=None)
