"""A backend for `django.tasks`. Each of its queues is a job, whose payload names the task to call."""

import inspect
import json
import threading
from dataclasses import dataclass, replace
from datetime import datetime
from traceback import format_exception
from typing import Any

from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, DEFAULT_TASK_QUEUE_NAME, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from onceper.django.project import app
from onceper.engine.run import Run
from onceper.errors import Permanent
from onceper.jobs import Job
from onceper.model.records import record
from onceper.support.internals import set_django_return_value

_jobs: dict[str, Job["Call"]] = {}  # Django makes a backend for each thread
_lock = threading.Lock()


@dataclass
class Call:
    task: str
    backend: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]


class Backend(BaseTaskBackend):
    """OPTIONS are those of `app.job`. A task gets one attempt unless they say otherwise."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = False  # return values are not stored
    supports_priority = False  # a queue runs in order of time

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        call = Call(task.module_path, self.alias, task.queue_name, _as_json(args), _as_json(kwargs))
        at: datetime | None = task.run_after
        if at and timezone.is_naive(at):  # only without USE_TZ
            at = timezone.make_aware(at)
        key = self.job(task.queue_name).enqueue(call, at=at).key
        result = _result(task, key, call, TaskResultStatus.READY, app.clock.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    def job(self, queue: str) -> Job[Call]:
        """With QUEUES empty, any name is allowed, and all share one job."""
        backend = "" if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"{self.alias}."
        name = f"tasks.{backend}{queue if self.queues else DEFAULT_TASK_QUEUE_NAME}"
        with _lock:
            if name not in _jobs:
                _jobs[name] = app.job(run_task, **{"attempts": 1, **self.options, "name": name})
            return _jobs[name]


def _as_json(value: Any) -> Any:
    """Django's own check lets through subclasses of `str` and numbers as keys, which tasks get as plain JSON."""
    return json.loads(json.dumps(normalize_json(value)))


def register_queues() -> None:
    for alias, params in settings.TASKS.items():
        if issubclass(import_string(params["BACKEND"]), Backend):
            backend = task_backends[alias]
            for queue in sorted(backend.queues) or [DEFAULT_TASK_QUEUE_NAME]:
                backend.job(queue)


def run_task(call: Call, run: Run) -> Any:
    """For an async task it returns a coroutine, which the worker runs on its loop."""
    task = import_string(call.task)
    if not isinstance(task, Task):
        raise Permanent(f"{call.task} is not a task")
    task, job = task.using(backend=call.backend, queue_name=call.queue), record(run._row)
    result = replace(
        _result(task, run.key, call, TaskResultStatus.RUNNING, job.created_at),
        started_at=_local(next((earlier.started_at for earlier in job.attempts), job.started_at)),
        last_attempted_at=_local(job.started_at),
        worker_ids=[*(earlier.worker for earlier in job.attempts), job.worker],
    )
    args = [TaskContext(task_result=result), *call.args] if task.takes_context else call.args
    sender = type(task.get_backend())
    task_started.send_robust(sender, task_result=result)  # a receiver's error is not the task's

    async def awaiting() -> None:
        try:
            value = await task.acall(*args, **call.kwargs)
        except BaseException as error:
            await task_finished.asend_robust(sender, task_result=_ended(result, error=error))
            raise
        await task_finished.asend_robust(sender, task_result=_ended(result, value))

    if inspect.iscoroutinefunction(task.func):
        return awaiting()
    try:
        value = task.call(*args, **call.kwargs)
    except BaseException as error:
        task_finished.send_robust(sender, task_result=_ended(result, error=error))
        raise
    task_finished.send_robust(sender, task_result=_ended(result, value))
    return None


def _result(task: Task, key: str, call: Call, status: TaskResultStatus, enqueued_at: datetime) -> TaskResult:
    return TaskResult(
        task=task,
        id=key,
        status=status,
        enqueued_at=_local(enqueued_at),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        errors=[],
        worker_ids=[],
    )


def _ended(result: TaskResult, value: object = None, error: BaseException | None = None) -> TaskResult:
    ended = replace(result, status=TaskResultStatus.SUCCESSFUL, finished_at=_local(app.clock.now()))
    if error:
        path, stack = f"{type(error).__module__}.{type(error).__qualname__}", "".join(format_exception(error))
        errors = [TaskError(exception_class_path=path, traceback=stack)]
        return replace(ended, status=TaskResultStatus.FAILED, errors=errors)
    set_django_return_value(ended, value)
    return ended


def _local(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
