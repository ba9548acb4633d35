"""The app's database is one of Django's, and its writes join Django's open transaction."""

import os
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.connection import ConnectionProxy

from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseError
from onceper.store import Store
from onceper.store.address import Address
from onceper.store.database import Session
from onceper.store.drivers.links import Django
from onceper.store.drivers.shared_memory import SharedMemory
from onceper.support.internals import django_is_testing
from onceper.support.threads import awaited, running_loop


def alias() -> str:
    return str(getattr(settings, "ONCEPER", {}).get("DATABASE", DEFAULT_DB_ALIAS))


class DjangoRuntime(Runtime):
    _name: object = None  # the database's NAME when the store was made. The test runner changes it in place.

    @property
    def named(self) -> Address:
        return self.address or _address(connections[alias()])

    @property
    def store(self) -> Store:
        name = connections.settings[alias()]["NAME"]
        with self._lock:
            if not self._store or name != self._name:
                self.close()
                address = self.named
                if isinstance(address, str) and address.startswith("file:") and "mode=memory" in address:
                    self._store = Store(SharedMemory(address), migrate=self.migrate)
                else:
                    self._store = Store(address, migrate=self.migrate)
                self._name = name
            return self._store

    def joined(self, connection: object) -> Session | None:
        if connection is None:
            current = ConnectionProxy(connections, alias())
            if django_is_testing() and not (running_loop() or awaited()):
                # This raises in a test that is not allowed the database, where the settings may name the real one.
                Django(current).open()
            if not Django(current).autocommits():
                connection = current
        return super().joined(connection)


def _address(connection: Any) -> Address:
    if connection.vendor == "sqlite":
        return str(connection.settings_dict["NAME"])
    if connection.vendor != "postgresql":
        raise DatabaseError(
            f"onceper needs PostgreSQL or SQLite, and DATABASES[{connection.alias!r}] is {connection.display_name}: "
            "name another in ONCEPER['DATABASE']"
        )
    name = connection.settings_dict["NAME"]
    return lambda: _postgres_url(connections[connection.alias], name)


def _postgres_url(connection: Any, name: str | None) -> str:
    """From the settings as they are now, so that a password may change.

    The database keeps its name: the test runner changes NAME back, and must not lead an old store to the real one.
    """
    given = connection.get_connection_params()
    if name:
        given["dbname"] = name
    libpq = {name: str(value) for name, value in given.items() if isinstance(value, str | int | os.PathLike)}
    libpq.pop("prepare_threshold", None)
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        libpq["options"] = libpq.get("options", "") + " -c role=" + role.replace("\\", "\\\\").replace(" ", "\\ ")
    return f"postgresql://?{urlencode(libpq, quote_via=quote)}"
