"""The backend for django.tasks."""

from tests.orm.shop import Shop


def test_the_backend_does_what_its_flags_say(project, database):
    shop = Shop(project, database)
    shop.set(
        'TASKS["again"] = TASKS["default"] | {"OPTIONS": {"attempts": 3, "backoff": 0}}',
        'TASKS["default"]["QUEUES"] = ["default", "mail"]',
    )
    shop.add("tasks.py", "tests.py")
    assert "Ran 4 tests" in shop.manage("test", "--noinput")
