"""What Django's test runner needs of us."""

from typing import Any

from onceper.app import App


def close_before_drop(app: App, connection: Any) -> None:
    """PostgreSQL drops no database that is in use, and Django has no signal for that moment."""
    destroy = connection.creation.destroy_test_db

    def destroy_test_db(*args: Any, **kwargs: Any) -> Any:
        app.stop(1)
        return destroy(*args, **kwargs)

    connection.creation.destroy_test_db = destroy_test_db
