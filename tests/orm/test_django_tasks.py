"""The backend for django.tasks."""

import inspect

from django.tasks import TaskResult, TaskResultStatus

from onceper.support import internals
from tests.orm.shop import Shop


def test_the_private_field_for_a_return_value_has_not_moved():
    fields = dict.fromkeys(inspect.signature(TaskResult).parameters)
    result = TaskResult(**fields | {"status": TaskResultStatus.SUCCESSFUL, "args": [], "kwargs": {}})
    internals.set_django_return_value(result, 42)
    assert result.return_value == 42


def test_the_backend_does_what_its_flags_say(project, database):
    shop = Shop(project, database)
    shop.set(
        'TASKS["again"] = TASKS["default"] | {"OPTIONS": {"attempts": 3, "backoff": 0}}',
        'TASKS["in_single_file_with_a_long_alias"] = TASKS["default"] | {"OPTIONS": {"concurrency": 1}}',
        'TASKS["isolated"] = TASKS["default"] | {"OPTIONS": {"isolate": True}, "QUEUES": []}',
        'TASKS["default"]["QUEUES"] = ["default", "mail"]',
    )
    shop.add("tasks.py", "tests.py")
    assert "Ran 11 tests" in shop.manage("test", "--noinput")
