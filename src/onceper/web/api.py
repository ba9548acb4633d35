"""The JSON API: what the command can do, with the same records."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from onceper.app import App
from onceper.errors import InvalidInput, Refused
from onceper.model.records import JobRecord
from onceper.ops import actions
from onceper.ops.crons import CronRecord
from onceper.ops.door import Enqueued
from onceper.ops.dry_run import DryRun
from onceper.ops.pauses import Pause
from onceper.ops.plain import plain
from onceper.ops.replay import Replayed
from onceper.ops.rule_records import Rule
from onceper.ops.rules import UNCHANGED, missing
from onceper.ops.status import Status
from onceper.ops.subjects import SubjectRecord
from onceper.ops.upcoming import Upcoming, upcoming
from onceper.schedule import seconds
from onceper.web import schemas
from onceper.web.context import TheApp, TheThresholds, Who

MAX_LISTED = 1000


async def _all_in_the_body(request: Request) -> None:
    """A POST with a query is refused, since ignoring `?preview=true` would make the change."""
    if request.method == "POST":
        if request.query_params:
            raise InvalidInput("a POST takes its arguments in a JSON body, not in the query")
        if await request.body() and not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise HTTPException(415, "send the body as JSON, with Content-Type: application/json")


router = APIRouter(
    prefix="/api",
    dependencies=[Depends(_all_in_the_body)],
    responses={
        "default": {
            "description": "What went wrong.",
            "content": {"application/problem+json": {"schema": schemas.Problem.model_json_schema()}},
        }
    },
)


def _route(method: str, path: str, **options: Any) -> Callable[[Callable[..., Any]], None]:
    """Register a function that returns a record. Its annotation gives the schema of the reply."""

    def register(function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def endpoint(**given: Any) -> Any:
            return plain(function(**given), payloads=getattr(given.get("query"), "payloads", False))

        model = schemas.shape(get_type_hints(function)["return"])
        documented: dict[str, Any] = {"operation_id": function.__name__, "response_model": model, **options}
        router.add_api_route(path, endpoint, methods=[method], response_model_exclude_unset=True, **documented)

    return register


@_route("GET", "/status")
def get_status(app: TheApp, thresholds: TheThresholds, query: Annotated[schemas.StatusQuery, Query()]) -> Status:
    """The verdict and the signals. The reply is 200 whatever the verdict, so read `healthy`."""
    given = query.model_dump(exclude_none=True, exclude={"of"})
    given |= {name: seconds(value, name) for name, value in given.items() if isinstance(value, str)}
    return app.ops.status(dataclasses.replace(thresholds, **given).with_overrides(query.of))


@_route("GET", "/check")
def check(app: TheApp) -> schemas.Checked:
    """The mistakes in the app's code."""
    mistakes = _with_code(app).ops.mistakes()
    return schemas.Checked(not mistakes, mistakes)


@_route("GET", "/jobs")
def list_jobs(app: TheApp, query: Annotated[schemas.JobQuery, Query()]) -> schemas.JobPage:
    """The matching jobs, newest first."""
    return schemas.JobPage(*_page(app.jobs.list, query, _where(app, query)))


@_route(
    "POST",
    "/jobs",
    status_code=201,
    responses={200: {"model": schemas.shape(schemas.Queued), "description": "A job with this key exists."}},
)
def enqueue(app: TheApp, who: Who, job: schemas.NewJob, response: Response) -> schemas.Queued:
    """Queue one job. With a key, it is safe to send again."""
    payload = schemas.as_json(job.payload)
    placing = job.model_dump(include={"subject", "priority", "expires", "debounce"})
    queued = _queued(app.ops.enqueue(job.name, payload, job.key, job.at, job.delay, who.name, **placing), response)
    if app.ops.awaits_first_worker(job.name):
        queued.warning = "no worker has had this name in its code yet, so the job waits"
    return queued


@_route("POST", "/jobs/retry")
def retry(app: TheApp, who: Who, chosen: schemas.Retrial) -> schemas.Changed:
    """Give failed jobs a fresh set of attempts. It refuses jobs in doubt."""
    return _repair(app, who.name, actions.RETRY_WITH_FRESH_KEY if chosen.fresh_key else actions.RETRY, chosen)


@_route("POST", "/jobs/reschedule")
def reschedule(app: TheApp, who: Who, asked: schemas.NewTime) -> JobRecord:
    """Move a waiting job to `at`, or to `delay` from now."""
    app.jobs.reschedule(**asked.model_dump(), by=who.name)
    return app.jobs.require(asked.key)


@_route("POST", "/jobs/cancel")
def cancel(app: TheApp, who: Who, chosen: schemas.Chosen) -> schemas.Changed:
    """Stop waiting or running jobs, or dismiss failed ones."""
    return _repair(app, who.name, actions.CANCEL, chosen)


@_route("POST", "/jobs/dismiss")
def dismiss(app: TheApp, who: Who, chosen: schemas.Chosen) -> schemas.Changed:
    """Close failed, unknown and missed jobs as cancelled. No retry or replay sends one that was in doubt."""
    return _repair(app, who.name, actions.DISMISS, chosen)


@_route("POST", "/jobs/ask")
def ask(app: TheApp, who: Who, chosen: schemas.Chosen) -> schemas.Changed:
    """Ask the lookup about unknown jobs. Each is done on a yes, and runs again on a no."""
    return _repair(app, who.name, actions.ASK, chosen)


@_route("POST", "/jobs/resolve")
def resolve(app: TheApp, who: Who, chosen: schemas.Resolution) -> schemas.Changed:
    """Settle jobs in doubt: done if they happened, queued again if not."""
    return _repair(app, who.name, actions.HAPPENED if chosen.happened else actions.NOT_HAPPENED, chosen)


@_route("GET", "/jobs/{key:path}")
def get_job(app: TheApp, key: str, query: Annotated[schemas.Asked, Query()]) -> JobRecord:
    """One job, with its attempts and what operators did to it."""
    return app.jobs.require(key)


@_route("GET", "/subjects/{subject:path}")
def get_subject(app: TheApp, subject: str, query: Annotated[schemas.SubjectQuery, Query()]) -> SubjectRecord:
    """What a subject has had in each period, what waits for it, and what comes next."""
    return app.ops.subject(subject, app.ops.totals(), **query.model_dump(exclude={"payloads"}))


@_route("POST", "/replay")
def replay_period(app: TheApp, who: Who, asked: schemas.Replay) -> Replayed:
    """Queue a period's jobs that are missing or failed. It is safe to repeat, and needs the app's code."""
    return _with_code(app).ops.replay(**asked.model_dump(), by=who.name)


@_route("POST", "/dry-run")
def dry_run(app: TheApp, asked: schemas.Rehearsal) -> DryRun:
    """Count a period's subjects, and list the first 1,000. It queues and sends nothing, and needs the app's code."""
    found = _with_code(app).dry_run(**asked.model_dump())
    first = {name: dict(islice(getattr(found, name).items(), MAX_LISTED)) for name in ("times", "zones", "bad")}
    shown = replace(found, subjects=found.subjects[:MAX_LISTED], extra=found.extra[:MAX_LISTED], **first)  # type: ignore[arg-type]
    cut: DryRun = plain(shown) | {"count": found.count}
    return cut


@_route("GET", "/crons")
def list_crons(app: TheApp) -> list[CronRecord]:
    """Each cron and fan-out, with its next and recent runs."""
    return app.ops.all_crons()


@_route("POST", "/crons/{name:path}/run-now", status_code=201)
def run_cron(
    app: TheApp, who: Who, name: str, response: Response, run: schemas.ExtraRun | None = None
) -> schemas.Queued:
    """Have a live worker run a cron now, unless it is running."""
    return _queued(app.ops.queue_run(name, who.name, run.key if run else None), response)


@_route("POST", "/crons/{name:path}/retire")
def retire_cron(app: TheApp, name: str, nothing: schemas.Given | None = None) -> list[CronRecord]:
    """Stop expecting the ticks of a cron or fan-out that was removed for good. It returns them all."""
    app.ops.retire(name)
    return app.ops.all_crons()


@_route("GET", "/next")
def next_runs(app: TheApp, query: Annotated[schemas.NextQuery, Query()]) -> Upcoming:
    """Explain a schedule and list its next runs."""
    if query.after and not 1970 < query.after.year < 9999:
        raise InvalidInput("after must be in the years 1971 to 9998")
    return upcoming(query.spec, query.zone or app.ops.zone(), query.after or app.clock.now(), query.count)


@_route("GET", "/rules")
def list_rules(app: TheApp, query: Annotated[schemas.RuleQuery, Query()]) -> schemas.RulePage:
    """The matching rules, oldest first."""
    return schemas.RulePage(*_page(app.rules.list, query, query.model_dump(exclude=set(schemas.Paging.model_fields))))


@_route("POST", "/rules")
def create_rule(app: TheApp, rule: schemas.NewRule) -> Rule:
    """Run a job at each occurrence of a schedule. If the job has a rule with this key, return that one unchanged."""
    settings = rule.model_dump(exclude={"payload"}, exclude_none=True)
    return app.rules.create(payload=schemas.as_json(rule.payload), **settings)


@_route("GET", "/rules/{id}")
def get_rule(app: TheApp, id: str, query: Annotated[schemas.Asked, Query()]) -> Rule:
    """One rule."""
    return app.rules.require(id)


@_route("POST", "/rules/{id}")
def update_rule(app: TheApp, id: str, edit: schemas.RuleEdit) -> Rule:
    """Edit a rule, from now on."""
    payload = schemas.as_json(edit.payload) if "payload" in edit.model_fields_set else UNCHANGED
    return app.rules.update(id, payload=payload, **edit.model_dump(exclude={"payload"}))


@_route("POST", "/rules/{id}/pause")
def pause_rule(app: TheApp, id: str, nothing: schemas.Given | None = None) -> Rule:
    """Stop a rule's occurrences."""
    return app.rules.pause(id)


@_route("POST", "/rules/{id}/resume")
def resume_rule(app: TheApp, id: str, nothing: schemas.Given | None = None) -> Rule:
    """Go on from the next occurrence."""
    return app.rules.resume(id)


@_route("POST", "/rules/{id}/delete")
def delete_rule(app: TheApp, id: str, nothing: schemas.Given | None = None) -> schemas.Deleted:
    """Delete a rule. The jobs that it made stay."""
    return schemas.Deleted(1) if app.rules.delete(id) else missing(id)


@_route("POST", "/rules/{id}/run-now", status_code=201)
def run_rule(app: TheApp, who: Who, id: str, response: Response, run: schemas.ExtraRun | None = None) -> schemas.Queued:
    """Queue one more job of a rule. Its schedule stays where it was."""
    return _queued(app.rules.run_now(id, key=run.key if run else None, by=who.name), response)


@_route("POST", "/pause")
def pause(app: TheApp, who: Who, asked: schemas.Pausing) -> list[Pause]:
    """Stop scheduling, working or by default both, on every replica.

    It returns the names' pauses, and this subject's."""
    app.pause(**asked.model_dump(), by=who.name)
    return app.ops.pauses(asked.subject)


@_route("POST", "/resume")
def resume(app: TheApp, asked: schemas.Resuming) -> list[Pause]:
    """Undo a pause that was given the same name and subject, and end its rests.

    It returns the pauses that remain."""
    app.resume(**asked.model_dump())
    return app.ops.pauses(asked.subject)


@_route("POST", "/prune")
def prune(app: TheApp, asked: schemas.Pruning) -> schemas.Pruned:
    """Delete the finished jobs whose `keep` is over, as workers also do by themselves."""
    matched = app.ops.count_expired(confirm_keep=asked.confirm_keep)
    return schemas.Pruned(matched, 0 if asked.preview else app.ops.prune(confirm_keep=asked.confirm_keep))


@_route("GET", "/migrations")
def list_migrations(app: TheApp) -> schemas.Migrations:
    """The SQL that is pending."""
    return schemas.Migrations(app.ops.pending_migrations())


@_route("POST", "/migrate")
def migrate(app: TheApp, nothing: schemas.Given | None = None) -> schemas.Migrations:
    """Create or upgrade the tables, for an app with migrate=False. It returns what is still pending."""
    app.ops.migrate()
    return schemas.Migrations(app.ops.pending_migrations())


def _queued(run: Enqueued, response: Response) -> schemas.Queued:
    response.status_code = 201 if run.created else 200
    return schemas.Queued(run.key, run.created)


def _with_code(app: App) -> App:
    if not app.ops.has_code():
        raise Refused("this runs your code, which this server does not have: start it with --app module:attr")
    return app


def _where(app: App, given: schemas.JobFilter) -> Any:
    if given.name is not None:
        app.ops.known_name(given.name)
    return given.model_dump(include=set(schemas.JobFilter.model_fields), exclude_unset=True)


def _page(
    find: Callable[..., list[Any]], paging: schemas.Paging, where: dict[str, Any]
) -> tuple[list[Any], int | None]:
    found = find(limit=paging.limit + 1, offset=paging.offset, **where)
    return found[: paging.limit], paging.offset + paging.limit if len(found) > paging.limit else None


def _repair(app: App, by: str, action: actions.Action, chosen: schemas.Chosen) -> schemas.Changed:
    selection = app.jobs.select(action.repair, chosen.key, _where(app, chosen)).as_seen(chosen.seen)
    if chosen.preview:
        forecast = selection.forecast()
        return schemas.Changed(len(selection.jobs), 0, forecast.left, f"{action.asked(forecast)}?", selection.seen)
    done = selection.apply(by)
    return schemas.Changed(len(selection.jobs), done.changed, done.left, " ".join(action.told(done)))
