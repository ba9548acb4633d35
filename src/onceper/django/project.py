"""The project's one app, made from the ONCEPER setting."""

import dataclasses
import inspect
import sys

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from onceper.app import App
from onceper.django.cleanup import cleanup
from onceper.django.runtime import DjangoRuntime, alias
from onceper.suggest import nearest


def _made() -> App:
    options, known = getattr(settings, "ONCEPER", {}), [name.upper() for name in inspect.signature(App).parameters]
    for name in options:
        if name not in known:
            raise ImproperlyConfigured(f"ONCEPER has no option {name!r}{nearest(name.upper(), known)}")
    if alias() not in settings.DATABASES:  # the value is not shown, since a URL may hold a password
        raise ImproperlyConfigured(f"ONCEPER['DATABASE'] must be one of DATABASES: {', '.join(settings.DATABASES)}")
    app = App(**{"zone": settings.TIME_ZONE} | {name.lower(): value for name, value in options.items()})
    app.registry.runtime = DjangoRuntime(None, app.clock, migrate=app.registry.runtime.migrate)
    app.registry.middleware.append(cleanup)
    # Named after the project, or two projects on one database would take each other's crons for retired.
    project = (getattr(settings, "SETTINGS_MODULE", None) or "django").partition(".")[0]
    file = getattr(sys.modules.get(getattr(settings, "SETTINGS_MODULE", None) or ""), "__file__", None)
    origin = dataclasses.replace(app.registry.origin, module=project, path=file or project, where="ONCEPER")
    app.registry.origin = origin
    return app


app = _made()
