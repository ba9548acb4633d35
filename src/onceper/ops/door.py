"""`app.ops`: with `app.jobs` and `app.rules`, all that the command, the API and the pages may ask of an app.

They import nothing from `store` or `engine`, and never hold the registry. To give them something new, write a function
that takes the registry first, and list it here.
"""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from onceper.engine.enqueueing import Enqueued
from onceper.engine.log import process_ended as log_process_ended
from onceper.engine.log import request_failed as log_request_failed
from onceper.engine.repairs import Repaired, operator
from onceper.ops import (
    browsing,
    code,
    crons,
    database,
    dry_run,
    handles,
    inbox,
    periods,
    replay,
    replies,
    signals,
    status,
    subjects,
    trouble,
    waiting,
)
from onceper.ops import pauses as pausing
from onceper.registry import Registry

__all__ = ["Enqueued", "Ops", "Repaired", "log_process_ended", "log_request_failed", "operator"]

P = ParamSpec("P")
R = TypeVar("R")


def _method(function: Callable[Concatenate[Registry, P], R]) -> Callable[Concatenate["Ops", P], R]:
    def method(ops: "Ops", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return function(ops._registry, *args, **kwargs)

    return method


class Ops:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    # The app's code
    count_definitions = _method(code.count_definitions)
    has_code = _method(code.has_code)
    mistakes = _method(code.mistakes)
    zone = _method(code.zone)
    has_lookup = _method(code.has_lookup)
    listable_jobs = _method(code.listable_jobs)

    # Its database
    now = _method(database.now)
    database_address = _method(database.address)
    use_database = _method(database.use)
    create_no_relative_file = _method(database.create_no_relative_file)
    check_shared = _method(database.check_shared)
    pending_migrations = _method(database.pending_migrations)
    migrate = _method(database.migrate)
    record_keeps = _method(database.record_keeps)
    count_expired = _method(database.count_expired)
    prune = _method(database.prune)

    # Health
    status = _method(status.status)
    live_workers = _method(signals.live_workers)
    rests = _method(trouble.rests)
    inbox = _method(inbox.lines)
    why_waiting = _method(waiting.why_waiting)
    activity = _method(browsing.activity)

    # Jobs
    enqueue = _method(handles.enqueue_by_name)
    known_name = _method(handles.known_name)
    awaits_first_worker = _method(handles.awaits_first_worker)
    totals = _method(browsing.totals)
    search = _method(browsing.search)
    search_keys = _method(browsing.search_keys)
    meanings = _method(browsing.meanings)
    has_subject = _method(subjects.has_subject)
    subject = _method(subjects.subject_record)
    select_searched = _method(browsing.select_searched)
    select_keys = _method(browsing.select_keys)
    recent_jobs_of_rules = _method(browsing.recent_jobs_of_rules)

    # Crons and fan-outs
    schedules = _method(crons.schedules)
    crons_of = _method(crons.crons)
    all_crons = _method(crons.all_crons)
    crons_in_code = _method(crons.crons_in_code)
    queue_run = _method(crons.queue_run)
    retire = _method(crons.retire)

    # Periods
    periods_by_job = _method(periods.by_job)
    sought_periods = _method(periods.sought)
    is_partly_listed = _method(periods.is_partly_listed)
    replay = _method(replay.replay)
    dry_run = _method(dry_run.dry_run)

    # Pauses
    pause = _method(pausing.pause)
    resume = _method(pausing.resume)
    end_rest = _method(pausing.end_rest)
    pauses = _method(pausing.pauses)
    newest_subject_pauses = _method(pausing.newest_subject_pauses)

    # Requests that are sent twice
    first_reply = _method(replies.first_reply)
    remember_keys = _method(replies.remember_keys)
    remembered_keys = _method(replies.remembered_keys)
    keep_reply = _method(replies.keep_reply)
    allow_repeat = _method(replies.allow_repeat)
