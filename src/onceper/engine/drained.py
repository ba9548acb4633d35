"""Notes which jobs are left to drains, so that `status` does not take the time between two for a missing worker."""

import json

from onceper.engine.plan import Plan
from onceper.engine.runtime import Runtime
from onceper.model.retention import NameRow


def record(runtime: Runtime, plan: Plan, *, at_start: bool = False) -> None:
    """A drain notes the versions that it reads of each name. A resident worker strikes out those that it reads.

    No drain will come for a name that has left the app's code. Only a start says so, since a worker that has been
    running may have the older code.
    """
    rows, works = runtime.store.names.all().values(), set(plan.works)
    noted = {row: _noted(row, plan) for row in rows if row.name in works}
    removed = [row for row in rows if row.drained_by == plan.app and row.name not in plan.handlers]
    if at_start and removed and _has_its_own_id(runtime, plan):
        noted |= {row: _leaving(row, [], None) for row in removed}
    runtime.store.names.note_drains([new for row, new in noted.items() if new != row])


def versions(row: NameRow) -> list[int]:
    return list(json.loads(row.drained_versions or "[]"))


def _has_its_own_id(runtime: Runtime, plan: Plan) -> bool:
    """Two apps may have the same id while they have neither a name nor a row."""
    return bool(plan.code.origin.name) or plan.app in {app.id for app in runtime.store.apps.all()}


def _noted(row: NameRow, plan: Plan) -> NameRow:
    ours = plan.handlers[row.name].versions
    if plan.drains:
        return _leaving(row, list(ours), plan.app)
    return _leaving(row, [version for version in versions(row) if version not in ours], row.drained_by)


def _leaving(row: NameRow, to_drains: list[int], app: str | None) -> NameRow:
    if not to_drains:
        return row._replace(drained_by=None, drained_versions=None)
    return row._replace(drained_by=app, drained_versions=json.dumps(to_drains))
