"""A backend for `django.tasks`. Each of its queues is a job, whose payload names the task to call."""

import inspect
import threading
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, DEFAULT_TASK_QUEUE_NAME, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskResult
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.module_loading import import_string

from onceper.definition import Built, Setting
from onceper.django import task_results
from onceper.django.project import app
from onceper.django.task_results import Call, as_json
from onceper.engine.effects import Conclude, Underway
from onceper.engine.run import Run
from onceper.errors import Snooze
from onceper.jobs import Job
from onceper.model.outcome import Cause, Result
from onceper.model.records import record
from onceper.model.results import NOT_KEPT
from onceper.support.functions import Mistakes
from onceper.support.redact import describe, storable

_jobs: dict[str, Job[Call]] = {}  # Django makes a backend for each thread
_lock = threading.Lock()


class Backend(BaseTaskBackend):
    """OPTIONS are those of `app.job`. Unless they say otherwise, a task gets one attempt and its result is kept."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        call, at = Call.of(task, self.alias, args, kwargs, app.registry.runtime.now()), task.run_after
        if at and timezone.is_naive(at):  # only without USE_TZ
            at = timezone.make_aware(at)
        key = self.job(task.queue_name).enqueue(call, at=at, priority=call.priority or None).key
        result = task_results.enqueued(task, key, call)
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        """It reads in Django's open transaction, if there is one, and so finds a task that was enqueued in it."""
        runtime, ours = app.registry.runtime, {job.name: job for job in self.jobs()}
        keys = [task_results.key_of(storable(str(result_id)), name) for name in ours]
        for row in runtime.store.jobs.get(keys, session=runtime.joined(None)).values():
            return task_results.stored(ours[row.name].codec.decode(row.payload), record(row))
        raise TaskResultDoesNotExist(result_id)

    def jobs(self) -> list[Job[Call]]:
        return [self.job(queue) for queue in sorted(self.queues) or [DEFAULT_TASK_QUEUE_NAME]]

    def job(self, queue: str) -> Job[Call]:
        """With QUEUES empty, any name is allowed, and all share one job."""
        backend = "" if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"{self.alias}."
        name = f"tasks.{backend}{queue if self.queues else DEFAULT_TASK_QUEUE_NAME}"
        with _lock:
            if name not in _jobs:
                job = _Queue(app.registry, run_task, {"attempts": 1, "result": True, **self.options, "name": name})
                app.registry.add(job)
                _jobs[name] = job
            return _jobs[name]


def register_queues() -> None:
    for alias, params in settings.TASKS.items():
        if issubclass(import_string(params["BACKEND"]), Backend):
            task_backends[alias].jobs()


class _Queue(Job[Call]):
    """Django's results have each error's class and traceback, so the job's history keeps them."""

    def build(self, setting: Setting, mistakes: Mistakes) -> Built:
        return Built(replace(super().build(setting, mistakes).handler, explain=task_results.explained))

    def conclusion_of_return(self) -> Conclude:
        usual = super().conclusion_of_return()

        def conclude(attempt: Underway, value: object) -> Any:
            if not isinstance(value, Exception):
                return usual(attempt, value)
            why = f"its result was not kept: {describe(value)}"
            return Result(Cause.OK, NOT_KEPT, why, output=task_results.explained(value))

        return conclude


def run_task(call: Call, run: Run) -> Any:
    """For an async task it returns a coroutine, which the worker runs on its loop."""
    result = task_results.stored(call, record(run._row))
    task, sender = result.task, type(result.task.get_backend())
    args = [TaskContext(task_result=result), *call.args] if task.takes_context else call.args
    task_started.send_robust(sender, task_result=result)  # a receiver's error is not the task's

    async def awaiting() -> Any:
        try:
            value = _json_or_error(await task.acall(*args, **call.kwargs))
        except Snooze:
            raise
        except BaseException as error:
            await task_finished.asend_robust(sender, task_result=task_results.finished(result, app.clock.now(), error))
            raise
        await task_finished.asend_robust(sender, task_result=task_results.finished(result, app.clock.now(), value))
        return value

    if inspect.iscoroutinefunction(task.func):
        return awaiting()
    try:
        value = _json_or_error(task.call(*args, **call.kwargs))
    except Snooze:
        raise
    except BaseException as error:
        task_finished.send_robust(sender, task_result=task_results.finished(result, app.clock.now(), error))
        raise
    task_finished.send_robust(sender, task_result=task_results.finished(result, app.clock.now(), value))
    return value


def _json_or_error(value: object) -> Any:
    """To Django, a task whose value is not JSON has failed. But its job has done the work, and must not repeat it."""
    try:
        return as_json(value)
    except Exception as error:
        return error
