"""The verdict: is the work being done, and if not, what should the operator do next?"""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from onceper.model.job import MISSED, OVERLAP, Kind, State
from onceper.ops.crons import CronRecord
from onceper.ops.signals import Facts, Signals, gather
from onceper.ops.thresholds import Thresholds
from onceper.ops.trouble import MOST_COUNTED, Trouble
from onceper.ops.words import plural
from onceper.registry import Registry
from onceper.schedule import format_duration, seconds

__all__ = ["Problem", "Status", "Thresholds", "age", "classes", "plural", "status"]


@dataclass(frozen=True)
class Problem:
    kind: str
    name: str | None
    message: str
    advice: str
    command: str | None = None  # where to start
    subject: str | None = None  # if it is all about one
    origin: str | None = None


@dataclass(frozen=True)
class Status(Facts):
    problems: list[Problem]

    @property
    def healthy(self) -> bool:
        return not self.problems


def status(registry: Registry, limits: Thresholds) -> Status:
    facts = gather(registry, max(2, *(limits.of(name).skipped for name in ["", *limits.names])) + 1)
    problems: list[Problem] = []
    for job in facts.jobs.values():
        problems += [*_of_trouble(job, facts.at, limits.of(job.name)), *_of_job(job, limits.of(job.name))]
    current = [cron for cron in facts.crons if not cron.retired and cron.name not in facts.taken_over]
    problems += [problem for cron in current for problem in _of_cron(cron, facts, limits.of(cron.name))]
    paused = {pause.name for pause in facts.pauses if pause.activity == "scheduling"}
    problems += [_unscheduled(name) for name in facts.unscheduled if paused.isdisjoint([None, name])]
    if (late := facts.oldest_due_rule) is not None and late > seconds(limits.late):
        problems.append(Problem("late_rule", None, f"a rule has been due for {age(late)}", _START))
    for trouble in dict.fromkeys(worker.trouble for worker in facts.workers if worker.trouble):
        advice = "Fix the cause, which the worker's log has in full. It tries again by itself."
        problems.append(Problem("upkeep_failing", None, f"a worker's chores keep failing ({trouble})", advice))
    return Status(**vars(facts), problems=problems)


HEALTHY = "Healthy"
_START = "Start a worker that schedules, or read the log of one that should."
_HURRY = (
    "Fix the cause; `onceper retry KEY` then brings one forward, and a filter with --state queued all that have failed."
)


def age(length: float) -> str:
    """To its two largest units."""
    grain = 3600 if length >= 86400 else 60 if length >= 3600 else 1
    return format_duration(length // grain * grain)


def verdict(found: Status) -> str:
    if not found.healthy:
        return plural(len(found.problems), "problem")
    caveats = ["something is paused"] if found.pauses or found.subject_pauses else []
    if not found.workers:
        caveats.append("no worker is live")
    return f"Healthy so far, but {' and '.join(caveats)}" if caveats else HEALTHY


def classes(counts: Counter[str]) -> str:
    return ", ".join(f"{name or 'no class'} {count:,}" for name, count in counts.most_common())


def _command(*words: str) -> str:
    return shlex.join(["onceper", *words])


def _of_trouble(job: Signals, now: datetime, limits: Thresholds) -> Iterator[Problem]:
    """One problem for each subject or origin that stands out, and for the other jobs one for each state."""
    too_many_failed = job.failed.total() > limits.failed
    for line in job.trouble:
        parts = []
        if line.unknown:
            advice = "Find out whether they happened, then `onceper resolve` them with --happened or --not-happened."
            parts.append(_ended(line, "in_doubt", State.UNKNOWN, advice))
        if line.failed and too_many_failed:
            parts.append(
                _ended(
                    line, "failed", State.FAILED, "Fix the cause and `onceper retry` them, or `onceper dismiss` them."
                )
            )
        if resting := _resting(line, now, limits):
            parts.append(resting)
        if not (parts and (line.subject or line.origin)):
            yield from parts
            continue
        # Until the receiver answers again, there is no point in repairing its jobs.
        step = resting or parts[0]
        message = f"{line.origin or f'subject {line.subject}'}: {'; '.join(part.message for part in parts)}"
        yield Problem(parts[0].kind, job.name, message, step.advice, step.command, line.subject, line.origin)


def _narrowing(line: Trouble) -> list[str]:
    return ["--subject", line.subject] if line.subject else ["--origin", line.origin] if line.origin else []


def _ended(line: Trouble, kind: str, state: State, advice: str) -> Problem:
    counts = line.unknown if state == State.UNKNOWN else line.failed
    message = f"{plural(counts.total())} {kind.replace('_', ' ')} ({classes(counts)})"
    return Problem(
        kind, line.name, message, advice, _command("jobs", "--name", line.name, "--state", state, *_narrowing(line))
    )


def _resting(line: Trouble, now: datetime, limits: Thresholds) -> Problem | None:
    if not (rest := line.rest):
        return None
    length = max(0, (now - rest.since).total_seconds())
    if length <= seconds(limits.failing) and not line.ended:
        return None
    waiting = f"{'at least ' * (rest.waiting >= MOST_COUNTED)}{plural(rest.waiting)} set aside"
    message = f"it has rested for {age(length)} after {rest.last_answer}, with {waiting}"
    advice = f"Its jobs go by themselves once it answers; the next probe is at {_when(rest.next_probe)}. To try now:"
    return Problem("resting", line.name, message, advice, _command("resume", line.name, *_narrowing(line)))


def _of_job(job: Signals, limits: Thresholds) -> Iterator[Problem]:
    def problem(kind: str, message: str, advice: str, state: str) -> Problem:
        return Problem(kind, job.name, message, advice, _command("jobs", "--name", job.name, "--state", state))

    if not job.unknown and job.oldest_in_doubt is not None and job.oldest_in_doubt > seconds(limits.in_doubt):
        message = f"a job has been in doubt for {age(job.oldest_in_doubt)}, and is not settled yet"
        yield problem("in_doubt", message, "Check its lookup and its receiver, or `onceper resolve` it.", "queued")
    if job.oldest_unclaimable is not None and job.oldest_unclaimable >= seconds(limits.no_worker):
        message = f"jobs have waited {age(job.oldest_unclaimable)}, and no live worker knows their name and version"
        yield problem("no_worker", message, "Start a worker that has them in its code, or cancel them.", "queued")
    if job.oldest_due is not None and job.oldest_due > seconds(limits.overdue):
        message = f"the oldest due job has waited {age(job.oldest_due)}"
        if "working" in job.paused:
            yield Problem("overdue", job.name, message, "Working is paused: `onceper resume` when it is safe.")
        elif job.oldest_unclaimable is None or job.oldest_unclaimable < seconds(limits.no_worker):
            yield problem(
                "overdue",
                message,
                "Add workers, or check its limits. `onceper jobs --state queued` says why each waits.",
                "running",
            )
    if job.oldest_retrying is not None and job.oldest_retrying > seconds(limits.stuck):
        message = f"a job has kept failing for {age(job.oldest_retrying)} ({classes(job.retries) or 'running now'})"
        yield problem("retrying", message, _HURRY, "queued")
    elif job.failing_for is not None and job.failing_for > seconds(limits.failing):
        message = f"all its attempts have failed for {age(job.failing_for)} ({classes(job.retries) or 'running now'})"
        yield problem("failing", message, _HURRY, "queued")
    if job.longest_run is not None and job.longest_run > seconds(limits.stuck):
        message = f"a run with no timeout has been going for {age(job.longest_run)}"
        advice = "If it hangs, `onceper cancel` it or restart its worker. If it may take this long, give it a timeout."
        yield problem("stuck", message, advice, "running")
    if job.listing_for is not None and job.listing_for > seconds(limits.stuck):
        message = f"it has been listing its subjects for {age(job.listing_for)}"
        yield problem("slow_fan_out", message, "If it hangs, restart its worker: it will list again.", "running")
    if missed := job.missed_periods:
        message = f"the fan-out missed {', '.join(missed[:3])}{f' and {len(missed) - 3} more' * (len(missed) > 3)}"
        yield Problem("missed_period", job.name, message, *_step_for_period(job, missed[0]))
    if job.missed_rule_id:
        message = f"{plural(job.missed_rules, 'rule')} missed the newest occurrence"
        dismiss = _command("dismiss", "--name", job.name, "--state", "skipped", "--error-class", MISSED)
        advice = f"Run each that cannot wait for its next, or let them all go with `{dismiss}`."
        yield Problem("missed_rule", job.name, message, advice, _command("rules", "run-now", job.missed_rule_id))
    if job.past_lease:
        message = f"{plural(job.past_lease, 'run')} past the worker's lease"
        yield problem("past_lease", message, "Their worker is gone. Any live worker takes them back.", "running")
    if job.past_timeout:
        named = [f"{key} on {worker}" for key, worker in job.past_timeout_runs.items()]
        others = f" and {job.past_timeout - len(named):,} more" * (job.past_timeout > len(named))
        message = f"{plural(job.past_timeout, 'run')} past the timeout: {', '.join(named)}{others}"
        advice = "A thread cannot be killed: restart its worker if it hangs. With isolate=True, a timeout ends the run."
        yield problem("past_timeout", message, advice, "running")
    if job.broken_rules:
        message, command = f"{plural(job.broken_rules, 'rule')} cannot be read", _command("rules", "list", "--state")
        yield Problem("broken_rule", job.name, message, "Update or delete them.", f"{command} broken")


def _step_for_period(job: Signals, period: str) -> tuple[str, str]:
    if fan_out := job.closed_periods.get(period):
        advice = f"{period} cannot be replayed: its jobs have been pruned, or its fan-out is gone. Dismiss it."
        return advice, _command("dismiss", "--name", fan_out, "--period", period, "--state", "skipped")
    advice = (
        "Replay each whole period, which sends nothing twice, "
        "or let it go with `onceper dismiss --state skipped --period PERIOD`."
    )
    return advice, _command("replay", job.name, period)


def _unscheduled(name: str) -> Problem:
    advice = "Start a worker that schedules it: one without crons=False, and without an --only that leaves it out."
    return Problem("unscheduled", name, "it is in the code, and no worker schedules it", advice)


def _unfired(cron: CronRecord, tick: datetime, facts: Facts) -> Iterator[Problem]:
    message, retire = f"the tick at {_when(tick)} has not fired", _command("retire", cron.name)
    is_cron = cron.kind == Kind.CRON
    if cron.paused and is_cron:  # it is doing as it was told, whereas a paused fan-out keeps its subjects waiting
        return
    if cron.name in facts.abandoned:
        advice = "No live worker has it. If it was removed for good, retire it. If not, start its app."
        yield Problem("missed_tick", cron.name, message, advice, retire)
    elif cron.paused:
        yield Problem("missed_tick", cron.name, message, "It is paused: `onceper resume` when it is safe.")
    else:
        yield Problem("missed_tick", cron.name, message, f"{_START} If it was removed for good: `{retire}`.")


def _of_cron(cron: CronRecord, facts: Facts, limits: Thresholds) -> Iterator[Problem]:
    is_cron, latest = cron.kind == Kind.CRON, next(iter(cron.recent), None)
    if cron.next_run_at and (facts.at - cron.next_run_at).total_seconds() > seconds(limits.late):
        yield from _unfired(cron, cron.next_run_at, facts)
    elif is_cron and latest and latest.tick and (latest.state, latest.error_class) == (State.SKIPPED, MISSED):
        message = f"the tick at {_when(latest.tick)} was missed"
        advice = f"Run it if it cannot wait for the next, or let it go with `{_command('dismiss', latest.key)}`."
        yield Problem("missed_tick", cron.name, message, advice, _command("run-now", cron.name))
    last = next((job for job in cron.recent if job.finished_at and job.state != State.SKIPPED), None)
    advice = f"Fix the cause and `{_command('run-now', cron.name)}`, or `onceper dismiss` that run."
    if is_cron and last and last.state == State.FAILED:
        message = f"its last run failed ({last.error_class})"
        yield Problem("cron_failed", cron.name, message, advice, _command("show", last.key))
    elif is_cron and not last and cron.last_outcome == State.FAILED and cron.last_key:
        yield Problem("cron_failed", cron.name, "its last run failed", advice, _command("show", cron.last_key))
    elif is_cron and not last and cron.last_outcome == State.FAILED:
        message, advice = "its last run failed, and has been pruned", "Fix the cause and run it."
        yield Problem("cron_failed", cron.name, message, advice, _command("run-now", cron.name))
    skips = [job for job in cron.recent[: limits.skipped] if job.error_class in (OVERLAP, "lock_error")]
    if skips and len(skips) == limits.skipped:
        message = f"its last {plural(len(skips), 'tick')} did not run: {skips[0].error}"
        advice = f"End the run or fix the lock that holds it back, then `{_command('run-now', cron.name)}`."
        yield Problem("cron_skipped", cron.name, message, advice, _command("jobs", "--name", cron.name))


def _when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
