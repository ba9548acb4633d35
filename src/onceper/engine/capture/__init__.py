"""Records what each run did, for development. Its modules are imported only once an app asks for that."""

import functools
import importlib
from contextlib import suppress


@functools.cache
def install() -> None:
    """Hook into logging and the database libraries that are installed, once for the process."""
    for library in ("logs", "sqlite", "psycopg", "sqlalchemy"):
        with suppress(ImportError):
            importlib.import_module(f"{__name__}.{library}").install()
