"""The facts that `status` shows and judges, read without scanning history."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from onceper.engine import drained
from onceper.model.job import HELD, MADE_GOOD, Kind, Lane, State, Total
from onceper.model.pauses import EVERYTHING
from onceper.ops.attendance import attendance
from onceper.ops.crons import CronRecord, crons
from onceper.ops.pauses import Pause, newest_subject_pauses, pauses
from onceper.ops.periods import Progress, progress
from onceper.ops.trouble import Trouble, troubles
from onceper.registry import Registry
from onceper.store import Store
from onceper.store.jobs import Running
from onceper.store.workers import WorkerRow
from onceper.support.instants import to_datetime

LINES = 5  # subjects or origins that are named for one job
RUNS_NAMED = 3
OVERRUN_SECONDS = 5  # past its timeout: an outcome takes a moment to be written
# So much must have failed since a name's last success to say that all of its attempts fail.
FAILED_ATTEMPTS = 3
LONE_FAILURE_SECONDS = 3600  # one job that fails so soon after a success says nothing about its name


@dataclass
class Signals:
    """One job name. Ages are in seconds, and None when there is no such job."""

    name: str
    counts: Counter[str] = field(default_factory=Counter)
    oldest_due: float | None = None
    oldest_unclaimable: float | None = None  # due, in a version that no live worker knows
    oldest_in_doubt: float | None = None
    oldest_retrying: float | None = None  # since its first failure
    failing_for: float | None = None  # how long its attempts have all been failing
    longest_run: float | None = None  # of those that have no timeout
    listing_for: float | None = None  # how long a fan-out has been listing its subjects
    retries: Counter[str] = field(default_factory=Counter)  # these three by error class
    failed: Counter[str] = field(default_factory=Counter)  # without a cron's ticks, where the last run counts
    unknown: Counter[str] = field(default_factory=Counter)
    past_lease: int = 0
    past_timeout: int = 0
    past_timeout_runs: dict[str, str] = field(default_factory=dict)  # the worker of each of the first few, by its key
    broken_rules: int = 0
    missed_rules: int = 0  # those whose newest occurrence was missed
    missed_rule_id: str | None = None  # of one of them
    last_full_period: str | None = None
    current_period: Progress | None = None
    due_period: Progress | None = None  # the newest that no subject's own time is still to come in
    missed_periods: list[str] = field(default_factory=list)  # newest first
    closed_periods: dict[str, str] = field(default_factory=dict)  # missed and past replaying, each with its fan-out
    paused: list[str] = field(default_factory=list)
    paused_subjects: int = 0
    rests: dict[str, Counter[str]] = field(default_factory=dict)  # of subjects and of origins, by their last answer
    trouble: list[Trouble] = field(default_factory=list)


@dataclass(frozen=True)
class WorkerRecord:
    id: str
    host: str
    pid: int
    concurrency: int
    running: int
    started_at: datetime
    seen_at: datetime
    leader: bool
    trouble: str | None  # why one of its chores keeps failing


@dataclass(frozen=True)
class Facts:
    at: datetime
    jobs: dict[str, Signals]
    crons: list[CronRecord]
    unscheduled: list[str]  # the crons and fan-outs that are in the code, and that nobody runs
    abandoned: list[str]  # those that are stored, and in no live worker's code
    taken_over: list[str]  # those that a worker runs under another name
    oldest_due_rule: float | None
    pauses: list[Pause]  # of whole names
    subject_pauses: list[Pause]  # the newest few
    workers: list[WorkerRecord]  # the live ones
    leader: str | None


def gather(registry: Registry, recent: int) -> Facts:
    store, now = registry.runtime.store, registry.runtime.now()
    totals, schedules, paused = store.search.totals(), store.schedules.get(), pauses(registry)
    lanes = {Lane.parse(lane): at for lane, at in store.jobs.lanes().items()}
    live, running = {w.id: w for w in store.workers.all() if not w.expired(now)}, store.jobs.running()
    known, broken = store.workers.live_names(now), store.rules.broken()
    names = {name for rows in (totals, lanes, running, known) for name, *_ in rows} | broken.keys()
    jobs = {name: Signals(name) for name in sorted(names)}
    for total in totals:
        job = jobs[total.name]
        job.counts[total.state] += (total.jobs + total.pruned) * (total.error_class != MADE_GOOD)
        by_class = {State.QUEUED: job.retries, State.FAILED: job.failed, State.UNKNOWN: job.unknown}
        is_old_tick = total.kind == Kind.CRON and total.state != State.UNKNOWN
        if total.state in by_class and not is_old_tick and (total.error_class or total.state != State.QUEUED):
            by_class[State(total.state)][total.error_class] += total.jobs
    name_rows = store.names.all()
    readable = known | {(row.name, version) for row in name_rows.values() for version in drained.versions(row)}
    for lane, at in lanes.items():
        if at <= now and lane.part not in HELD:
            job = jobs[lane.name]
            job.oldest_due = max(now - at, job.oldest_due or 0)
            if lane[:2] not in readable:
                job.oldest_unclaimable = max(now - at, job.oldest_unclaimable or 0)
    unsettled = [name for name, job in jobs.items() if job.counts.keys() & {"queued", "running", "unknown"}]
    retrying = store.search.oldest("failing_since", unsettled)
    for name, since in retrying.items():
        jobs[name].oldest_retrying = max(0, now - since)
    for name, since in _all_failing_since(store, totals, retrying, now).items():
        jobs[name].failing_for = max(0, now - since)
    for name, since in store.search.oldest("doubt_since", unsettled).items():
        jobs[name].oldest_in_doubt = max(0, now - since)
    for run in running:
        job, length = jobs[run.name], now - (run.started_at or now)
        if run.kind in (Kind.FAN_OUT, Kind.RELIST):
            job.listing_for = max(length, job.listing_for or 0)
        elif run.deadline is None and run.worker in live:
            job.longest_run = max(length, job.longest_run or 0)
        job.past_lease += run.worker not in live
        if run.worker in live and (run.deadline or now) + OVERRUN_SECONDS < now:
            job.past_timeout += 1
            if job.past_timeout <= RUNS_NAMED:
                job.past_timeout_runs[run.key] = run.worker
    for name, periods in progress(store, totals, schedules.values()).items():
        job, firsts = jobs.setdefault(name, Signals(name)), [period for period in periods if not period.again]
        job.current_period = next(iter(firsts), None)
        job.due_period = next((period for period in firsts if not period.is_open), None)
        job.missed_periods = [period.period for period in firsts if period.missed_by]
        job.closed_periods = {one.period: one.missed_by for one in firsts if one.missed_by and not one.replayable}
        job.last_full_period = next((period.period for period in firsts if period.complete), None)
    for name, (count, id) in store.rules.missed().items():
        job = jobs.setdefault(name, Signals(name))
        job.missed_rules, job.missed_rule_id = count, id
    for name, lines in troubles(registry, totals, LINES).items():
        jobs.setdefault(name, Signals(name)).trouble = lines
    for name, scope, error_class, count in store.rests.counts():
        jobs.setdefault(name, Signals(name)).rests.setdefault(scope, Counter())[error_class or ""] += count
    paused_subjects = store.subject_pauses.counts()
    for job in jobs.values():
        job.paused_subjects = paused_subjects.get(job.name, 0) + paused_subjects.get(EVERYTHING, 0)
        job.broken_rules = broken.get(job.name, 0)
        job.paused = sorted({pause.activity for pause in paused if pause.name in (None, job.name)})
    workers = _records(list(live.values()), running)
    leader = next((worker.id for worker in workers if worker.leader), None)
    rule_lateness = next((now - (due.rule.next_at or now) for due in store.rules.due(now, 1, lock=False)), None)
    ticks = crons(registry, list(schedules.values()), recent)
    attended = attendance(registry, schedules, name_rows, now, any_worker=any(version for _, version in known))
    return Facts(
        to_datetime(now),
        jobs,
        ticks,
        *attended,
        rule_lateness,
        paused,
        newest_subject_pauses(registry, LINES) if paused_subjects else [],
        workers,
        leader,
    )


def _all_failing_since(store: Store, totals: list[Total], names: Collection[str], now: float) -> dict[str, float]:
    """Of these names, those whose recent attempts have all failed, and since when."""
    groups = {(one.name, one.kind) for one in totals if one.name in names and one.state == State.DONE}
    successes = dict.fromkeys(names, 0.0) | store.search.last_successes(sorted(groups))
    found = {}
    for name, failing in store.search.failing_after(list(successes.items())).items():
        is_lone = failing.jobs == 1 and now - successes[name] < LONE_FAILURE_SECONDS
        if failing.attempts >= FAILED_ATTEMPTS and not is_lone:
            found[name] = max(failing.since, successes[name])
    return found


def live_workers(registry: Registry) -> list[WorkerRecord]:
    store, now = registry.runtime.store, registry.runtime.now()
    return _records([worker for worker in store.workers.all() if not worker.expired(now)], store.jobs.running())


def _records(live: list[WorkerRow], running: list[Running]) -> list[WorkerRecord]:
    leader, busy = _leader(live), Counter(run.worker for run in running)
    return [
        WorkerRecord(*w[:4], busy[w.id], to_datetime(w.started_at), to_datetime(w.seen_at), w.id == leader, w.trouble)
        for w in live
    ]


def _leader(live: list[WorkerRow]) -> str | None:
    """A frozen or killed leader's row still claims it, so of several, those heard from last count."""
    claims = [worker for worker in live if worker.leader]
    heard = [worker for worker in claims if worker.seen_at > max(other.seen_at for other in claims) - 1.5]
    return max(heard, key=lambda worker: (worker.leader, worker.seen_at)).id if heard else None
