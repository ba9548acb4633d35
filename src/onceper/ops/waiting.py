"""Why a job that is due has not started."""

from collections.abc import Sequence
from contextlib import suppress

from onceper.errors import BuildError
from onceper.model import keys, rests
from onceper.model.job import Part, State
from onceper.model.limits import NO_LIMITS, Limits
from onceper.model.pauses import EVERYTHING
from onceper.model.records import JobRecord
from onceper.registry import Registry


def why_waiting(registry: Registry, jobs: Sequence[JobRecord]) -> dict[str, str]:
    """By key, for those of these jobs that are queued and due. It reads the same few things for any number."""
    now = registry.runtime.now()
    due = [job for job in jobs if job.state == State.QUEUED and job.run_at.timestamp() <= now]
    if not due:
        return {}
    reasons = _Reasons(registry, due, now)
    return {job.key: reasons.of(job) for job in due}


class _Reasons:
    def __init__(self, registry: Registry, jobs: Sequence[JobRecord], now: float) -> None:
        store = registry.runtime.store
        self._now = now
        self._limits: dict[str, Limits] = {}
        with suppress(BuildError):
            self._limits = {name: handler.limits for name, handler in registry.build().handlers.items()}
        self._paused = {pause.name for pause in store.names.pauses() if pause.activity == "working"}
        subjects = {job.subject for job in jobs if job.subject}
        self._paused_subjects = {(pause.name, pause.subject) for pause in store.subject_pauses.of(subjects)}
        self._live = store.workers.live_names(now)
        resting = [job for job in jobs if job.set_aside == Part.RESTING]
        self._rests = store.rests.get({key for job in resting for key in _rest_keys(job)})
        ordered = [job for job in jobs if job.subject and self._is_ordered(job)]
        self._firsts = {
            name: store.turns.firsts(name, list({job.subject or "" for job in ordered if job.name == name}))
            for name in {job.name for job in ordered}
        }

    def of(self, job: JobRecord) -> str:
        names = (EVERYTHING, job.name)
        if self._paused.intersection(names):
            return "working is paused"
        if any((name, job.subject) in self._paused_subjects for name in names):
            return "its subject is paused"
        for rest in filter(None, map(self._rests.get, _rest_keys(job))):
            if rest.quiet_until > self._now:
                return f"its receiver asked for a wait until {keys.instant(int(rest.quiet_until))}"
            if rest.since is not None:
                probe = keys.instant(int(rest.probe_at))
                return f"its {rest.scope} rests after {rest.error_class}; the next probe is at {probe}"
        if (job.name, job.version) not in self._live:
            return "no live worker has its name and version"
        if job.set_aside == Part.BUSY:
            return f"{job.origin} has as many requests in flight as it may"
        if job.set_aside == Part.NEXT:
            return "another job with its debounce label has not ended"
        first = self._firsts.get(job.name, {}).get(job.subject or "")
        if first and first.key != job.key:
            return f"it is ordered behind {first.key}"
        limits = self._limits.get(job.name, NO_LIMITS)
        if limits.of_name or (limits.of_subject and job.subject):
            return "it awaits its turn within the job's limits"
        return "it awaits its turn"

    def _is_ordered(self, job: JobRecord) -> bool:
        return job.set_aside == Part.BEHIND or self._limits.get(job.name, NO_LIMITS).ordered


def _rest_keys(job: JobRecord) -> list[tuple[str, str]]:
    targets = rests.targets(job.subject, job.origin or "") if job.set_aside == Part.RESTING else []
    return [(job.name, target) for target in targets]
