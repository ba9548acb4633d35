"""`onceper status`."""

from collections.abc import Callable
from typing import Any

import click

from onceper.cli import options
from onceper.cli.context import F, open_app
from onceper.cli.output import cell, report, say, table
from onceper.model.job import State
from onceper.ops.pauses import Pause
from onceper.ops.periods import Progress
from onceper.ops.signals import Signals
from onceper.ops.status import HEALTHY, Status, Thresholds, age, classes, plural, verdict


def _threshold(name: str, text: str, kind: Any = options.DURATION) -> Callable[[F], F]:
    default = getattr(Thresholds, name.replace("-", "_"))
    return click.option(f"--{name}", type=kind, default=default, show_default=True, help=text)


@click.command()
@options.common
@_threshold("overdue", "How long a due job may wait.")
@_threshold("in-doubt", "How long a lookup or a dedupe window may take to settle a doubt.")
@_threshold("stuck", "How long a job may keep being retried, or run without a timeout.")
@_threshold("failing", "How long all of a name's attempts may fail, or a receiver rest.")
@_threshold("late", "How late a tick or a rule may be.")
@_threshold("no-worker", "How long a job may wait that no live worker knows.")
@_threshold("failed", "How many failed jobs a name may have.", options.COUNT)
@_threshold("skipped", "This many skipped ticks in a row are a problem.", click.IntRange(1, 100))
@click.option("--of", "overrides", multiple=True, metavar="NAME:THRESHOLD=VALUE", help="One of these for one name.")
def status(overrides: tuple[str, ...], **thresholds: Any) -> None:
    """Tell whether the work is being done, and if not, what to do next.

    It exits 1 if there is a problem, and 2 if it cannot tell.

    \b
    Example: onceper --database jobs.db status --overdue 30m --of hook:failed=100
    """
    found = open_app().ops.status(Thresholds(**thresholds).with_overrides(overrides))
    report(
        {"healthy": found.healthy, "problems": found.problems, **vars(found)}, lambda: _show(found), ok=found.healthy
    )


def _show(found: Status) -> None:
    words = verdict(found)
    say(words, "bold green" if words == HEALTHY else "bold yellow" if found.healthy else "bold red")
    for problem in found.problems:
        say()
        say(f"{problem.name}: {problem.message}" if problem.name else problem.message, "bold")
        say(f"  {problem.advice}")
        if problem.command:
            say(f"  $ {problem.command}", "cyan")
    jobs = found.jobs.values()
    unused = {state for state in (State.CANCELLED, State.SKIPPED) if not any(job.counts[state] for job in jobs)}
    states = [state for state in State if state not in unused]
    if jobs:
        say()
        table(["job", *states, "oldest due", "oldest doubt"], [_row(job, states) for job in jobs])
    say()
    for job in jobs:
        if job.current_period:
            say(f"{job.name}: {_progress(job.current_period)}; last full period: {job.last_full_period or 'none'}")
        if job.retries:
            say(f"{job.name}: retrying {classes(job.retries)}")
        if job.rests:
            resting = [f"{plural(rests.total(), scope)} ({classes(rests)})" for scope, rests in job.rests.items()]
            say(f"{job.name}: resting {' and '.join(resting)}")
        if job.paused_subjects:
            say(f"{job.name}: {plural(job.paused_subjects, 'subject')} paused")
    show_pauses([*found.pauses, *found.subject_pauses])
    say(f"{plural(len(found.workers), 'live worker')}; leader: {found.leader or 'none'}")
    for worker in found.workers:
        seen = age(max(0, (found.at - worker.seen_at).total_seconds()))
        say(f"  {worker.id}: running {worker.running} of {worker.concurrency}, seen {seen} ago")


def show_pauses(pauses: list[Pause]) -> None:
    for pause in pauses:
        since = cell(pause.since)
        what = f"the subject {pause.subject}" if pause.subject else pause.activity
        say(f"paused: {what} of {pause.name or 'everything'}, since {since}, by {pause.by}", "yellow")


def _row(job: Signals, states: list[State]) -> list[object]:
    ages = [None if seconds is None else age(seconds) for seconds in (job.oldest_due, job.oldest_in_doubt)]
    return [job.name, *(job.counts[state] for state in states), *ages]


def _progress(period: Progress) -> str:
    text = f"{period.period} has {period.counts[State.DONE]:,} of {period.expected:,} done"
    if period.nothing_to_send:
        text += f", {period.nothing_to_send:,} with nothing to send"
    if period.withdrawn:
        text += f", {period.withdrawn:,} withdrawn"
    if period.is_open:
        text += ", and is still open"
    if period.listing not in (None, State.DONE):
        text += f" (its fan-out is {period.listing})"
    return text
