"""Hooks into logging and the database libraries that are installed, once for the process."""

import functools
import importlib
from contextlib import suppress


@functools.cache
def install() -> None:
    for library in ("logs", "sqlite", "psycopg", "sqlalchemy"):
        with suppress(ImportError):
            importlib.import_module(f"onceper.dev.{library}").install()
