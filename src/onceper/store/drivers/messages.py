"""Several statements in one message to PostgreSQL, which runs them as one transaction unless one is open.

psycopg's cursors wait for the answer as soon as they have sent. Here those are two steps, so that one thread can keep
the server busy on two connections.
"""

import functools
import hashlib
from collections.abc import Sequence

import psycopg.generators
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from onceper.store.database import PARAMETER, Prepared, Rows, Statement, placeholders
from onceper.store.drivers.pool import Connection


@functools.cache
def _preparing(sql: str) -> tuple[str, str]:
    """The statement that prepares this one, and the one that then runs it."""
    name = f"onceper_{hashlib.sha256(sql.encode()).hexdigest()[:16]}"
    params = sorted(set(PARAMETER.findall(sql)))
    numbered = PARAMETER.sub(lambda found: f"${params.index(found[1]) + 1}", sql)
    arguments = f"({', '.join(f':{param}' for param in params)})" if params else ""
    return f"PREPARE {name} AS {numbered}", f"EXECUTE {name}{arguments}"


class Message:
    """Making one sends it. Its connection is good for nothing else until `rows` has returned."""

    def __init__(self, connection: Connection, settings: Sequence[str], statements: Sequence[Statement]) -> None:
        preamble, texts, quoting = list(settings), [], psycopg.ClientCursor(connection)
        for sql, params in statements:
            if isinstance(sql, Prepared) and connection.is_direct:
                prepare, sql = _preparing(sql)
                if sql not in connection.prepared:
                    connection.prepared.add(sql)
                    preamble.append(prepare)
            storable = connection.escapes.params(params) if connection.escapes else params
            texts.append(quoting.mogrify(placeholders(sql), storable) if params else sql)
        self._connection = connection
        self._preamble = len(preamble)
        self._reader = Transformer(connection)
        connection.pgconn.send_query(";\n".join([*preamble, *texts]).encode())

    def rows(self) -> list[Rows]:
        """Wait for the answer, and return the rows of each statement."""
        results: list[PGresult] = self._connection.wait(psycopg.generators.execute(self._connection.pgconn))
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return [self._rows_of(result) for result in results[self._preamble :]]

    def _rows_of(self, result: PGresult) -> Rows:
        if not result.ntuples:
            return []
        self._reader.set_pgresult(result)
        rows: Rows = self._reader.load_rows(0, result.ntuples, tuple)
        return self._connection.escapes.rows(rows) if self._connection.escapes else rows
