"""Empties our tables, between the tests of a framework that empties its own."""

import re

from onceper.store import schema
from onceper.store.database import Database


def clear(database: Database) -> None:
    tables = dict.fromkeys(re.findall(r"^CREATE TABLE (\w+) \(", "".join(schema.migrations(database.dialect)), re.M))
    # The jobs come first, so the totals that their triggers write go too.
    database.batch([(f"DELETE FROM {table}", {}) for table in tables if table != "onceper_schema"])
