"""What happens when Django starts, and after `migrate`."""

from typing import Any

import django
from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.db import connections
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from onceper.django.project import app
from onceper.django.runtime import DjangoRuntime, alias
from onceper.django.testing import close_before_drop
from onceper.errors import BuildError
from onceper.store.clearing import clear
from onceper.support.internals import django_is_testing


class OnceperConfig(AppConfig):
    name = "onceper.django"
    label = "onceper"

    def ready(self) -> None:
        autodiscover_modules("jobs")
        if django.VERSION >= (6,) and settings.TASKS:
            from onceper.django.tasks import register_queues

            register_queues()
        checks.register(_check)
        close_before_drop(app, connections[alias()])
        # The signal comes once for each app that has models.
        if first := next((config for config in apps.get_app_configs() if config.models_module), None):
            post_migrate.connect(_migrated, sender=first)


def _migrated(using: str, **details: Any) -> None:
    if using != alias():
        return
    runtime = DjangoRuntime(None)
    try:
        runtime.store.join(connections[using])  # the first use makes the tables
        if django_is_testing() and "plan" not in details:  # the flush after a TransactionTestCase
            clear(runtime.store.database)
    finally:
        runtime.close()


def _check(**_: Any) -> list[Any]:
    found, connection = [], connections[alias()]
    try:
        app.build()
    except BuildError as error:
        found += [checks.Error(mistake, id="onceper.E001") for mistake in error.mistakes]
    mode = connection.settings_dict["OPTIONS"].get("transaction_mode") or "DEFERRED"
    if connection.vendor == "sqlite" and mode.upper() == "DEFERRED":
        text = 'Beside a worker, a SQLite transaction that reads before it writes can fail with "database is locked".'
        hint = f'Give DATABASES[{connection.alias!r}] the OPTIONS {{"transaction_mode": "IMMEDIATE"}}.'
        found.append(checks.Warning(text, hint, id="onceper.W001"))
    return found
