"""All of onceper's SQL. Each statement is written once, for both databases; no policy lives here."""

from onceper.store.address import Address, read
from onceper.store.apps import Apps
from onceper.store.by_subject import BySubject
from onceper.store.database import Database, Session
from onceper.store.drivers.joined import join
from onceper.store.drivers.sqlite import Sqlite
from onceper.store.events import Events
from onceper.store.jobs import Jobs
from onceper.store.listings import Listings
from onceper.store.minutes import Minutes
from onceper.store.names import Names
from onceper.store.periods import Periods
from onceper.store.progress import Progress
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

    def __init__(self, address: Address | Database, *, migrate: bool = True) -> None:
        self.database = address if isinstance(address, Database) else _database(address, migrate)
        self.jobs = Jobs(self.database)
        self.search = Search(self.database, self.jobs)
        self.progress = Progress(self.database)
        self.periods = Periods(self.database, self.jobs)
        self.by_subject = BySubject(self.database)
        self.listings = Listings(self.database, self.jobs)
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


def _database(address: Address, migrate: bool) -> Database:
    found = read(address)
    if isinstance(found, str):
        return Sqlite(found, migrate=migrate)
    with needs("postgres", "PostgreSQL"):
        from onceper.store.drivers.postgres import Postgres
    return Postgres(address, migrate=migrate)
