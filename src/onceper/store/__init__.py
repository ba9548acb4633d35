"""All of onceper's SQL. Each statement is written once, for both databases; no policy lives here."""

import re

from onceper.errors import DatabaseError
from onceper.store.apps import Apps
from onceper.store.database import Database, Session
from onceper.store.drivers.joined import join
from onceper.store.drivers.sqlite import MEMORY, Sqlite
from onceper.store.events import Events
from onceper.store.jobs import Jobs
from onceper.store.minutes import Minutes
from onceper.store.names import Names
from onceper.store.periods import Periods
from onceper.store.pruning import Pruning
from onceper.store.renames import Renames
from onceper.store.replies import Replies
from onceper.store.rests import Rests
from onceper.store.rules import Rules
from onceper.store.schedules import Schedules
from onceper.store.search import Search
from onceper.store.subject_pauses import SubjectPauses
from onceper.store.turns import Turns
from onceper.store.workers import Workers
from onceper.support.extras import needs


class Store:
    """Making one opens nothing. With `migrate=False` it never creates a file or a table."""

    def __init__(self, address: str | Database, *, migrate: bool = True) -> None:
        self.database = _database(address.strip(), migrate) if isinstance(address, str) else address
        self.jobs = Jobs(self.database)
        self.search = Search(self.database, self.jobs)
        self.periods = Periods(self.database, self.jobs)
        self.turns = Turns(self.database)
        self.rests = Rests(self.database)
        self.subject_pauses = SubjectPauses(self.database)
        self.apps = Apps(self.database)
        self.renames = Renames(self.database)
        self.replies = Replies(self.database)
        self.workers = Workers(self.database)
        self.schedules = Schedules(self.database)
        self.rules = Rules(self.database, self.jobs)
        self.names = Names(self.database)
        self.pruning = Pruning(self.database)
        self.minutes = Minutes(self.database)
        self.events = Events(self.database)

    def join(self, connection: object, *, atomic: bool = False) -> Session:
        return join(self.database, connection, atomic=atomic)


def _database(address: str, migrate: bool) -> Database:
    url = re.fullmatch(r"(\w+)(?:\+\w+)?://(.*)", address, re.S)
    if not url:
        # Taken for a file's name, a mistyped URL would give each replica a database of its own.
        if re.search(r"^(postgres\w*|sqlite3?|file)(\+\w+)?:|://|(^|\s)(host|dbname|user|password)\s*=", address, re.I):
            raise DatabaseError("the database must be postgresql://user@host/name, sqlite:///path or a file's path")
        return Sqlite(address, migrate=migrate)
    scheme, rest = url[1].lower(), url[2]
    if scheme in ("sqlite", "sqlite3"):
        if rest[:1] not in ("", "/") and rest != MEMORY:
            raise DatabaseError("a SQLite URL is sqlite:///relative/path or sqlite:////absolute/path")
        return Sqlite(rest.removeprefix("/").partition("?")[0] or MEMORY, migrate=migrate)
    if scheme not in ("postgres", "postgresql"):
        raise DatabaseError(f"{scheme}:// is not a database that onceper can use: name PostgreSQL or SQLite")
    with needs("postgres", "PostgreSQL"):
        from onceper.store.drivers.postgres import Postgres
    return Postgres(f"postgresql://{rest}", migrate=migrate)
