"""A database for one demo, apart from anyone's own jobs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import parse_qs, quote

from onceper.errors import DatabaseError
from onceper.store import Store
from onceper.store.database import Rows

if TYPE_CHECKING:
    from onceper.store.drivers.postgres import Postgres


@contextmanager
def throwaway(url: str | None, folder: Path) -> Iterator[str]:
    """The address of a SQLite file in `folder`, or of a new schema at `url` that is dropped afterwards."""
    if url is None:
        yield str(folder / "demo.db")
        return
    if Store(url).database.dialect != "postgres":
        raise DatabaseError("the demo's --database takes a PostgreSQL URL; leave it out for a temporary SQLite file")
    schema = f"onceper_demo_{os.urandom(6).hex()}"
    address = _with_option(url.strip(), f"-c search_path={schema}")
    _execute(url, f"CREATE SCHEMA {schema}")
    try:
        _confirm(address, schema)
        yield address
    finally:
        _execute(url, f"DROP SCHEMA {schema} CASCADE")


def _with_option(url: str, option: str) -> str:
    """A later `options` in a URL replaces an earlier one, so the new one repeats what the URL had."""
    _, mark, query = url.split("/", 3)[-1].partition("?")
    options = [*parse_qs(query).get("options", [])[-1:], option]
    if query:
        url = f"{url.rstrip('&')}&"
    elif not mark:
        url = f"{url.rstrip('&')}?"
    return f"{url}options={quote(' '.join(options))}"


def _confirm(address: str, schema: str) -> None:
    """A pooler may refuse the search path, or drop it and so lead to the user's own tables."""
    advice = "the demo needs a schema of its own, so connect directly and not through a pooler"
    try:
        reached = _execute(address, "SELECT current_schema()")
    except DatabaseError as error:
        raise DatabaseError(f"{advice} ({error})") from None
    if reached != [(schema,)]:
        raise DatabaseError(f"{advice} (this connection ignores search_path)")


def _execute(url: str, sql: str) -> Rows:
    database = cast("Postgres", Store(url).database)
    try:
        with database.transaction(check=False) as session:  # unchecked, so that it creates no table
            return session(sql)
    finally:
        database.close()
