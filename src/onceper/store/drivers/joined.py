"""Runs our statements on a user's connection, inside whatever transaction it has. We never commit there."""

from onceper.errors import InvalidInput, NoTransaction
from onceper.store.database import Database, Session
from onceper.store.drivers.links import link_to


def join(database: Database, connection: object, *, atomic: bool = False) -> Session:
    """With `atomic`, a connection that commits each statement by itself is refused."""
    link = link_to(connection)
    dialect, driver = link.open()
    if dialect != database.dialect:
        raise InvalidInput(f"connection: it is a {dialect} connection, but the jobs live in {database.label}")
    session = database.adopt(link, driver)
    if (atomic or link.hides_autocommit) and link.autocommits():
        raise NoTransaction(f"connection: it is in autocommit, so a rollback would undo nothing: {link.remedy}")
    return session
