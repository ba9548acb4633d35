"""Development records: what each run did."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onceper.app import App
    from onceper.engine.capture.runs import Records

__all__ = ["enable", "records"]


def records(app: "App") -> "Records | None":
    """The runs that this process remembers, or None outside development."""
    if not app.dev:
        return None
    from onceper.engine.capture.runs import Records

    return next((one for one in app.registry.middleware if isinstance(one, Records)), None)


def enable(app: "App") -> None:
    app.dev = True
    app.registry.record_runs()
