"""The project's one app, made from the ONCEPER setting."""

import inspect
import sys
from types import FrameType

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from onceper.app import App
from onceper.django.cleanup import cleanup, close_connections
from onceper.django.runtime import DjangoRuntime, alias
from onceper.engine.clock import Clock
from onceper.engine.runtime import Runtime
from onceper.inject.services import Services
from onceper.model.identity import Origin
from onceper.store.address import Address
from onceper.support.suggest import nearest
from onceper.support.threads import EventLoop


class _ProjectApp(App):
    def _new_runtime(self, database: Address | None, clock: Clock | None, migrate: bool) -> Runtime:
        """`database` is one of Django's aliases, which the runtime reads from the settings itself."""
        return DjangoRuntime(None, clock, migrate=migrate)

    def _enter_child(self) -> tuple[Services, EventLoop]:
        close_connections()  # They are copies of the worker's, and have been cut off from the server.
        return super()._enter_child()

    def _origin(self, name: str | None, caller: FrameType) -> Origin:
        """It is named after the project. Two projects on one database would otherwise retire each other's crons."""
        settings_module = getattr(settings, "SETTINGS_MODULE", None) or ""
        project = settings_module.partition(".")[0] or "django"
        file = getattr(sys.modules.get(settings_module), "__file__", None)
        return Origin(name, module=project, path=file or project, where="ONCEPER")


def _from_settings() -> App:
    given = getattr(settings, "ONCEPER", {})
    known = [name.upper() for name in inspect.signature(App).parameters]
    for name in given:
        if name not in known:
            raise ImproperlyConfigured(f"ONCEPER has no option {name!r}{nearest(name.upper(), known)}")
    if alias() not in settings.DATABASES:  # the value is not shown, since a URL may hold a password
        raise ImproperlyConfigured(f"ONCEPER['DATABASE'] must be one of DATABASES: {', '.join(settings.DATABASES)}")
    options = {name.lower(): value for name, value in given.items()}
    app = _ProjectApp(**{"zone": settings.TIME_ZONE, **options})
    app.registry.add_middleware(cleanup)
    return app


app = _from_settings()
