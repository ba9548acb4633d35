"""Development records: what each run did."""

from typing import TYPE_CHECKING

from onceper.engine import capture

if TYPE_CHECKING:
    from onceper.app import App
    from onceper.engine.capture.records import Records

__all__ = ["enable", "hook_libraries", "records"]


def records(app: "App") -> "Records | None":
    """The newest runs of this host's processes on the app's database, or None outside development."""
    return app.registry.records


def enable(app: "App") -> None:
    app.registry.record_runs()


def hook_libraries() -> None:
    """`enable` does this too, but it cannot reach the connections that were opened before."""
    capture.install()
