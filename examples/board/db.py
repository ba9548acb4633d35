"""The board's own tables. They share a database with onceper's, so one transaction can cover both."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

URL = os.environ.get("ONCEPER_DATABASE_URL") or "board.db"
POSTGRES = URL.startswith(("postgresql://", "postgres://"))

if POSTGRES:
    import psycopg

Unreachable = psycopg.OperationalError if POSTGRES else sqlite3.OperationalError

TABLES = (
    "board_project (id integer PRIMARY KEY, webhook text NOT NULL)",
    "board_columns (id text PRIMARY KEY, name text NOT NULL, position integer NOT NULL)",
    """board_tasks (id text PRIMARY KEY, column_id text NOT NULL REFERENCES board_columns ON DELETE CASCADE,
        title text NOT NULL, rule_id text, placed_at text NOT NULL)""",
    """board_assignees (task_id text REFERENCES board_tasks ON DELETE CASCADE, person text,
        PRIMARY KEY (task_id, person))""",
    "board_notifications (person text NOT NULL, title text NOT NULL, created_at text NOT NULL)",
)


@contextmanager
def transaction(*, writes: bool = True) -> Iterator[Any]:
    """A connection that commits when the block ends, or rolls back if it raises."""
    connection: Any
    if POSTGRES:
        rows = psycopg.rows.dict_row
        with psycopg.connect(URL, row_factory=rows, prepare_threshold=None, connect_timeout=5) as connection:
            yield connection
    else:
        with closing(sqlite3.connect(URL.removeprefix("sqlite:///"), timeout=30)) as connection, connection:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA foreign_keys = ON")
            # After a plain BEGIN, a read followed by a write fails if anyone else wrote in between.
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection


def sql(connection: Any, statement: str, *values: object) -> list[Any]:
    cursor = connection.execute(statement.replace("?", "%s") if POSTGRES else statement, values)
    return cursor.fetchall() if cursor.description else []


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def add_column(connection: Any, id: str, name: str) -> None:
    last_place = "SELECT coalesce(max(position), 0) + 1 FROM board_columns"
    sql(connection, f"INSERT INTO board_columns VALUES (?, ?, ({last_place})) ON CONFLICT DO NOTHING", id, name)


def set_up() -> None:
    with transaction() as connection:
        if POSTGRES:  # replicas that start together would race to create the tables
            sql(connection, "SELECT pg_advisory_xact_lock(hashtext('board'))")
        for table in TABLES:
            sql(connection, f"CREATE TABLE IF NOT EXISTS {table}")
        if "created_at" in (
            column[0] for column in connection.execute("SELECT * FROM board_tasks LIMIT 0").description
        ):
            sql(connection, "ALTER TABLE board_tasks RENAME created_at TO placed_at")  # its name in version 0.1
        if sql(connection, "INSERT INTO board_project VALUES (1, '') ON CONFLICT DO NOTHING RETURNING id"):
            for name in ("To do", "In progress", "Done"):
                add_column(connection, uuid4().hex, name)
