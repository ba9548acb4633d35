"""A call of a Django task as a job's payload, and that job as Django's `TaskResult`."""

import json
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks.base import Task, TaskError, TaskResult, TaskResultStatus
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from onceper.errors import JobFailed, Permanent
from onceper.model.job import State
from onceper.model.records import JobRecord
from onceper.model.results import NOT_KEPT
from onceper.support.instants import to_datetime
from onceper.support.internals import set_django_return_value
from onceper.support.redact import stack_of

MAX_ID_CHARS = 63  # Django promises that an id is shorter than 64.

_STATUSES = {
    State.QUEUED: TaskResultStatus.READY,
    State.RUNNING: TaskResultStatus.RUNNING,
    State.DONE: TaskResultStatus.SUCCESSFUL,
}


@dataclass
class Call:
    task: str
    backend: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]
    # The job has its own columns for these, but Django expects back exactly what it was given.
    priority: int = 0
    run_after: str | None = None
    enqueued_at: float | None = None

    @classmethod
    def of(cls, task: Task, backend: str, args: Any, kwargs: Any, now: float) -> "Call":
        path, run_after = task.module_path, task.run_after and task.run_after.isoformat()
        return cls(path, backend, task.queue_name, as_json(args), as_json(kwargs), int(task.priority), run_after, now)

    def imported(self) -> Task:
        task = import_string(self.task)
        if not isinstance(task, Task):
            raise Permanent(f"{self.task} is not a task")
        run_after = self.run_after and datetime.fromisoformat(self.run_after)
        return task.using(backend=self.backend, queue_name=self.queue, priority=self.priority, run_after=run_after)


def as_json(value: Any) -> Any:
    """Django's own check lets through subclasses of `str` and numbers as keys, which tasks get as plain JSON."""
    return json.loads(json.dumps(normalize_json(value)))


def key_of(result_id: str, name: str) -> str:
    """The key that a result has if it belongs to this job. An id is its key, without the name if that is too long."""
    return f"{name}:{result_id.removeprefix(f'{name}:')}"


def enqueued(task: Task, key: str, call: Call) -> TaskResult:
    return TaskResult(
        task=task,
        id=key if len(key) <= MAX_ID_CHARS else key.partition(":")[2],
        status=TaskResultStatus.READY,
        enqueued_at=_local(to_datetime(call.enqueued_at or 0)),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        errors=[],
        worker_ids=[],
    )


def stored(call: Call, job: JobRecord) -> TaskResult:
    """Django has no status for a job that is unknown, cancelled or skipped. It has failed, and its error says how."""
    runs = [(attempt.started_at, attempt.worker) for attempt in job.attempts]
    if job.state == State.RUNNING:
        runs.append((job.started_at, job.worker))
    has_value = job.error_class != NOT_KEPT
    status = _STATUSES.get(job.state, TaskResultStatus.FAILED) if has_value else TaskResultStatus.FAILED
    errors = [_error(attempt.output, attempt.error) for attempt in job.attempts if attempt.error]
    ended_by_an_attempt = bool(errors) and job.history[-1].what == "attempt"
    if status == TaskResultStatus.FAILED and not ended_by_an_attempt:
        errors.append(_error(None, str(JobFailed(job))))
    call = replace(call, enqueued_at=call.enqueued_at or job.created_at.timestamp())
    result = replace(
        enqueued(call.imported(), job.key, call),
        status=status,
        started_at=_local(runs[0][0]) if runs else None,
        last_attempted_at=_local(runs[-1][0]) if runs else None,
        finished_at=_local(job.finished_at),
        errors=errors,
        worker_ids=[worker for _, worker in runs],
    )
    set_django_return_value(result, job.result)
    return result


def finished(running: TaskResult, now: datetime, outcome: object) -> TaskResult:
    """For the signal, which is sent before anything is stored. The outcome is the task's value or its error."""
    ended = replace(running, status=TaskResultStatus.SUCCESSFUL, finished_at=_local(now))
    if isinstance(outcome, BaseException):
        errors = [*running.errors, _error(explained(outcome), None)]
        return replace(ended, status=TaskResultStatus.FAILED, errors=errors)
    set_django_return_value(ended, outcome)
    return ended


def explained(error: BaseException) -> str:
    """The path of an error's class on a line, and then its traceback."""
    return f"{type(error).__module__}.{type(error).__qualname__}\n{stack_of(error)}"


def _error(explanation: str | None, words: str | None) -> TaskError:
    """A run that was cut off has raised nothing, and has only the job's own words."""
    path, _, stack = (explanation or f"onceper.JobFailed\n{words}").partition("\n")
    return TaskError(exception_class_path=path, traceback=stack)


def _local(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
