"""The application's own table. Nothing here tells onceper of a change, since its next listing finds it."""

import re
import secrets
import sqlite3
from contextlib import closing
from typing import Any, NamedTuple

from onceper.schedule import get_zone

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

# With AUTOINCREMENT no id is used twice. An id is part of each job's key, so it must never pass to someone else.
TABLE = """CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT NOT NULL UNIQUE,
    token TEXT NOT NULL UNIQUE, zone TEXT NOT NULL, day TEXT NOT NULL, at TEXT NOT NULL, subscribed INTEGER NOT NULL)"""


class Customer(NamedTuple):
    id: int
    email: str
    token: str  # the secret in their links
    zone: str
    day: str
    at: str  # such as 08:00
    subscribed: int

    @property
    def schedule(self) -> str:
        hour, minute = self.at.split(":")
        return f"{minute} {hour} * * {self.day[:3]}"


class Customers:
    def __init__(self, path: str) -> None:
        self._path = path
        self._run(TABLE)

    def get(self, id: int) -> Customer:
        return self._select("id = ?", id)[0]

    def with_token(self, token: str) -> Customer | None:
        return next(iter(self._select("token = ?", token)), None)

    def subscribed(self) -> list[Customer]:
        return self._select("subscribed")

    def is_empty(self) -> bool:
        return not self._run("SELECT 1 FROM customers LIMIT 1")

    def sign_up(self, email: str, zone: str, day: str, at: str) -> None:
        """An address that is known already is left as it is, since only its owner may change it."""
        if len(email) > 254 or not re.fullmatch(r"[\w+-]+(\.[\w+-]+)*@[\w-]+(\.[\w-]+)+", email, re.ASCII):
            raise ValueError(f"{email!r} is not an e-mail address")
        values = email.lower(), secrets.token_urlsafe(16), *_checked(zone, day, at)
        self._run("INSERT INTO customers VALUES (NULL, ?, ?, ?, ?, ?, 1) ON CONFLICT DO NOTHING", *values)

    def choose(self, id: int, zone: str, day: str, at: str) -> None:
        sql = "UPDATE customers SET zone = ?, day = ?, at = ?, subscribed = 1 WHERE id = ?"
        self._run(sql, *_checked(zone, day, at), id)

    def unsubscribe(self, id: int) -> None:
        self._run("UPDATE customers SET subscribed = 0 WHERE id = ?", id)

    def _select(self, condition: str, *values: object) -> list[Customer]:
        return [Customer(*row) for row in self._run(f"SELECT * FROM customers WHERE {condition} ORDER BY id", *values)]

    def _run(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path, timeout=30)) as connection, connection:
            return connection.execute(sql, values).fetchall()


def _checked(zone: str, day: str, at: str) -> tuple[str, str, str]:
    if day not in DAYS:
        raise ValueError(f"{day!r} is not a day of the week")
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", at):
        raise ValueError(f"{at!r} is not a time such as 08:00")
    return get_zone(zone).key, day, at
