"""The commands that read, repair and enqueue jobs."""

from datetime import datetime
from typing import Any

import click

from onceper.cli import options
from onceper.cli.context import open_app, open_app_to_add_work
from onceper.cli.output import confirm, facts, progress, report, say, say_queued, table
from onceper.errors import NotFound
from onceper.model.payloads import Json
from onceper.model.records import JobRecord
from onceper.ops import actions
from onceper.ops.door import Repaired, operator


@click.command()
@options.common
@options.filters
@options.paging
@options.payloads
def jobs(limit: int, offset: int, payloads: bool, **where: Any) -> None:
    """List jobs, newest first.

    \b
    Example: onceper jobs --name digest --subject customer-482
    """
    app = open_app()
    if where["name"] is not None:
        app.ops.known_name(where["name"])
    found = app.jobs.list(limit=limit + 1 if limit else None, offset=offset, **where)
    page = found[: limit or None]

    def show() -> None:
        headers = ["key", "state", "attempt", "ended or due", "class"]
        rows = [[job.key, job.state, job.attempt, job.finished_at or job.run_at, job.error_class] for job in page]
        if payloads:
            headers.append("payload")
            rows = [[*row, job.payload_json] for row, job in zip(rows, page, strict=True)]
        if waits := app.ops.why_waiting(page):
            headers.append("waits because")
            rows = [[*row, waits.get(job.key)] for row, job in zip(rows, page, strict=True)]
        table(headers, rows)

    report(page, show if page else lambda: say("No job matches."), payloads=payloads)
    if len(found) > len(page):
        click.echo(f"There are more: pass --offset {offset + limit}, or --limit 0.", err=True)


@click.command()
@options.common
@click.argument("key")
@options.payloads
def show(key: str, payloads: bool) -> None:
    """Show one job, with every attempt and what operators did to it.

    \b
    Example: onceper show digest:customer-482:2026-W43
    """
    app = open_app()
    try:
        job = app.jobs.require(key)
    except NotFound as error:
        near = ", ".join(job.key for job in app.jobs.list(key_prefix=key, limit=3)) if key else ""
        raise NotFound(f"{error}; keys that begin so: {near}" if near else str(error)) from None
    report(job, lambda: _show(job, payloads, app.ops.why_waiting([job]).get(job.key)), payloads=payloads)


def _show(job: JobRecord, payloads: bool, why_waiting: str | None) -> None:
    facts(
        key=job.key,
        state=job.state,
        period=job.period,
        local_tick=f"{job.local_tick:%a %Y-%m-%d %H:%M} {job.zone}" if job.subject and job.zone and job.tick else None,
        subject=job.subject,
        priority=job.priority or None,
        debounce=job.debounce,
        origin=job.origin,
        again=job.again,
        rule=job.rule_id,
        idempotency_key=job.idempotency_key if job.idempotency_key != job.key else None,
        idempotency_uuid=job.idempotency_uuid if job.is_email else None,
        created=job.created_at,
        due=job.run_at if job.state == "queued" else None,
        waits_because=why_waiting,
        worker=job.worker if job.state == "running" else None,
        started=job.started_at if job.state == "running" else None,
        progress=job.progress and _in_words(*job.progress),
        ended=job.finished_at,
        in_doubt_since=job.in_doubt_since,
        error_class=job.error_class,
        error=job.error,
        payload=job.payload_json if payloads else None,
        carried=job.carried_json if payloads else None,
        result=job.result_json if payloads else None,
    )
    if job.history:
        say()
        rows = [
            [
                entry.at,
                f"{entry.what} {entry.attempt}" if entry.what == "attempt" else entry.what,
                entry.outcome,
                entry.state,
                None if entry.elapsed is None else f"{entry.elapsed:.2f}s",
                entry.by or entry.worker,
                ": ".join(filter(None, [entry.host, entry.error])),
            ]
            for entry in job.history
        ]
        table(["at", "what", "outcome", "then", "took", "by", "detail"], rows)
    for entry in job.history:
        if entry.exit_status is not None:
            say()
            heading = f"attempt {entry.attempt}: exit status {entry.exit_status}"
            say(heading if entry.output else f"{heading}, no output", "bold")
            for line in (entry.output or "").splitlines():
                say(f"  {line}".expandtabs())


def _in_words(done: float, total: float | None, note: str | None) -> str:
    amount = f"{round(done, 2):,}" if total is None else f"{round(done, 2):,} of {round(total, 2):,}"
    return f"{amount}: {note}" if note else amount


def _repair(action: actions.Action, key: str | None, yes: bool, where: Any) -> None:
    app = open_app()
    if where["name"] is not None:
        app.ops.known_name(where["name"])
    where = {name: value for name, value in where.items() if value is not None}
    selection = app.jobs.select(action.repair, key, where)
    if key is None and not yes and (selection.jobs or selection.listings()):
        forecast = selection.forecast()
        if selection.jobs and not forecast.changed and not selection.listings():
            return _report(action, Repaired(left=forecast.left))
        confirm(f"{action.asked(forecast)}? {action.warning}".rstrip(), yes)
    with progress(action.repair.name, len(selection.jobs)) as advance:
        done = selection.apply(progress=advance)
    return _report(action, done)


def _report(action: actions.Action, done: Repaired) -> None:
    def show() -> None:
        for line in action.told(done):
            say(line)

    report(done, show, ok=bool(done.changed) or not done.left)


@click.command()
@options.common
@click.argument("key", required=False)
@options.filters
@click.option("--fresh-key", is_flag=True, help="Use a new idempotency key, if the receiver replays a stored refusal.")
@options.yes
def retry(key: str | None, fresh_key: bool, yes: bool, **where: Any) -> None:
    """Give failed jobs a fresh set of attempts, by key or by filter.

    By key or with --state, it also takes a cancelled job, or brings forward one that awaits a retry, spending no
    attempt. Only its key brings forward a job that has not failed. A cancelled job that never started waits for its
    own time again. It refuses jobs in doubt.

    \b
    Example: onceper retry --name digest --error-class http_403
    """
    _repair(actions.RETRY_WITH_FRESH_KEY if fresh_key else actions.RETRY, key, yes, where)


@click.command()
@options.common
@click.argument("key", required=False)
@options.filters
@options.yes
def cancel(key: str | None, yes: bool, **where: Any) -> None:
    """Stop waiting or running jobs, on any replica, or dismiss failed ones.

    A run that is cut off where it may have had its effect ends in doubt.

    \b
    Example: onceper cancel --name digest --period 2026-W43 --state queued
    """
    _repair(actions.CANCEL, key, yes, where)


@click.command()
@options.common
@click.argument("key", required=False)
@options.filters
@options.yes
def dismiss(key: str | None, yes: bool, **where: Any) -> None:
    """Close failed, unknown and missed jobs as cancelled. No retry or replay sends one that was in doubt.

    \b
    Example: onceper dismiss --name digest --error-class http_410
    """
    _repair(actions.DISMISS, key, yes, where)


@click.command()
@options.common
@click.argument("key", required=False)
@options.filters
@options.yes
def ask(key: str | None, yes: bool, **where: Any) -> None:
    """Ask the lookup about unknown jobs. Each is done on a yes, and runs again on a no.

    \b
    Example: onceper ask --name digest --period 2026-W43
    """
    _repair(actions.ASK, key, yes, where)


@click.command()
@options.common
@click.argument("key", required=False)
@click.option("--happened", is_flag=True, help="They are done.")
@click.option("--not-happened", is_flag=True, help="Queue them again.")
@options.filters
@options.yes
def resolve(key: str | None, happened: bool, not_happened: bool, yes: bool, **where: Any) -> None:
    """Settle jobs in doubt, once you know whether they happened.

    \b
    Example: onceper resolve --happened --name digest --error-class http_500
    """
    if happened == not_happened:
        raise click.UsageError("say either --happened or --not-happened")
    _repair(actions.HAPPENED if happened else actions.NOT_HAPPENED, key, yes, where)


@click.command()
@options.common
@click.argument("key")
@click.option("--at", type=options.INSTANT, help="To this instant.")
@click.option("--delay", type=options.DURATION, help="To this long from now.")
def reschedule(key: str, at: datetime | None, delay: float | None) -> None:
    """Move a waiting job to another time.

    \b
    Example: onceper reschedule reminder:order-12 --delay 2h
    """
    if (at is None) == (delay is None):
        raise click.UsageError("give either --at or --delay")
    app = open_app()
    app.jobs.reschedule(key, at=at, delay=delay)
    job = app.jobs.require(key)
    report(job, lambda: facts(key=job.key, due=job.run_at))


@click.command()
@options.common
@click.argument("job")
@click.argument("payload", type=options.JSON, default="null")
@click.option("--key", help="With the same key again, nothing is queued.")
@click.option("--at", type=options.INSTANT, help="Not before this instant.")
@click.option("--delay", type=options.DURATION, help="Not before this long from now.")
@click.option("--subject", help="Whom it is for. With --app, the job's own subject= can tell.")
@click.option("--priority", type=int, help="From -100 to 100; higher runs first.")
@click.option("--expires", type=options.DURATION, help="Skip it if it has not started this long after it was due.")
@click.option("--debounce", metavar="LABEL", help="Replace the payload and time of the job that waits with this label.")
def enqueue(job: str, payload: Json, key: str | None, at: datetime | None, delay: float | None, **placing: Any) -> None:
    """Queue one job. PAYLOAD is JSON, or - to read it from standard input.

    With --app, the name and the payload are checked against the code.

    \b
    Example: onceper enqueue receipt '{"id": 12}' --key order-12
    """
    ops = open_app_to_add_work().ops
    queued = ops.enqueue(job, payload, key, at, delay, operator(), **placing)
    if placing["debounce"] and not queued.created:
        report(queued, lambda: say(f"{queued.key} was waiting with this label, and now has this payload"))
    else:
        report(queued, lambda: say_queued(queued))
    if ops.awaits_first_worker(job):
        click.echo("No worker has had this name in its code yet, so the job waits for one.", err=True)
