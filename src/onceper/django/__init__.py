"""onceper in a Django project. Add "onceper.django" to INSTALLED_APPS, and register work on `app`."""

from typing import TYPE_CHECKING

from onceper.app import App

if TYPE_CHECKING:
    app: App
else:

    def __getattr__(name):
        if name != "app":
            raise AttributeError(f"module 'onceper.django' has no attribute {name!r}")
        import django
        from django.apps import apps

        if not apps.loading:  # as in `onceper --app onceper.django:app`
            django.setup()
        from onceper.django.project import app

        return app


__all__ = ["app"]
