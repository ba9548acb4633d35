"""Development records: what each run did. Until `enable`, the rest of this package is not even imported."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onceper.app import App
    from onceper.dev.runs import Records

__all__ = ["enable", "records"]


def records(app: "App") -> "Records | None":
    """The runs that this process remembers, or None outside development."""
    if not app.dev:
        return None
    from onceper.dev.runs import Records

    return next((one for one in app.registry.middleware if isinstance(one, Records)), None)


def enable(app: "App") -> None:
    from onceper.dev import capture
    from onceper.dev.runs import Records

    capture.install()
    app.dev = True
    if not records(app):
        app.registry.middleware.append(Records())
