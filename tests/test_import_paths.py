"""Every import path that the manual of release 0.1.0 showed still works. Never take one off these lists."""

import pkgutil

import pytest

NAMES_BY_MODULE = {
    "onceper": """App BuildError CronLock CronRunning DatabaseError Enqueued Event InvalidInput Job JobLost JobRecord
        MemoryCronLock NotFound OnceperError Period Permanent Refused Request Retry Rule Run SpecError State Unknown""",
    "onceper.cli": "main",
    "onceper.crons": "CronOptions",
    "onceper.delivery.job": "DeliveryOptions",
    "onceper.dev": "records",
    "onceper.engine.run": "Cancellation",
    "onceper.events": "Events Subscription",
    "onceper.fanouts": "FanOutOptions",
    "onceper.gunicorn": "run_in_workers",
    "onceper.jobs": "JobOptions",
    "onceper.ops.dry_run": "DryRun",
    "onceper.ops.jobs": "Jobs Where",
    "onceper.ops.rules": "Rules",
    "onceper.ops.status": "Status Thresholds",
    "onceper.redis": "RedisCronLock",
    "onceper.schedule": """UNITS Duration Period Schedule SpecError Unit daily format_duration get_zone monthly parse
        seconds weekly""",
    "onceper.testing": "Clock Received Receiver Reply arun arun_until await_ run run_until sandbox wait",
    "onceper.web": "Access dashboard toolbar",
}


@pytest.mark.parametrize("module", NAMES_BY_MODULE)
def test_a_documented_module_has_its_names(module):
    found = pkgutil.resolve_name(f"{module}:")
    assert [name for name in NAMES_BY_MODULE[module].split() if not hasattr(found, name)] == []


def test_the_paths_that_need_a_django_project(project):
    project.write(
        """
        import django
        from django.conf import settings

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}
        settings.configure(INSTALLED_APPS=["onceper.django"], DATABASES={"default": database})

        from onceper.django import app
        from onceper.django.web import dashboard

        if django.VERSION >= (6,):
            from onceper.django.tasks import Backend
    """,
        "paths.py",
    )
    process = project.python("paths.py")
    assert process.wait() == 0, process.output()
