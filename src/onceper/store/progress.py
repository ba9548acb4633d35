"""What running jobs have reported of their progress.

It is kept beside their rows. Under repeatable read, a write to the row would fail the handler's own `complete_in`.
"""

from collections.abc import Sequence

from onceper.model.job import Row
from onceper.store.database import Database, pack

_IS_OF_THE_RUN = "p.key = j.key AND p.started_at = j.started_at AND p.attempt = j.attempt"

# The progress of a job `j`. Whoever ends the run writes what it read to the row, so that outlasts a dead worker.
LATEST = f"""coalesce(
    CASE WHEN j.state = 'running' THEN (SELECT p.progress FROM onceper_progress p WHERE {_IS_OF_THE_RUN}) END,
    j.progress)"""


class Progress:
    def __init__(self, database: Database) -> None:
        self._db = database

    def store(self, rows: Sequence[Row], worker: str) -> set[str]:
        """Returns the keys of those jobs that the worker still holds."""
        sql = f"""INSERT INTO onceper_progress (key, started_at, attempt, progress)
            SELECT j.key, j.started_at, j.attempt, r.progress
            FROM {self._db.rows(key=str, progress=str)} CROSS JOIN onceper_jobs j
            WHERE j.key = r.key AND j.state || '' = 'running' AND j.worker = :worker
            ON CONFLICT (key) DO UPDATE
                SET started_at = excluded.started_at, attempt = excluded.attempt, progress = excluded.progress
            RETURNING key"""
        params = {"rows": pack(sorted((row.key, row.progress) for row in rows)), "worker": worker}
        return {key for (key,) in self._db.batch([(sql, params)], urgent=True)[0]}

    def trim(self) -> None:
        """Forget the reports of runs that have ended."""
        db = self._db
        is_running = f"SELECT j.state = 'running' FROM onceper_jobs j WHERE {_IS_OF_THE_RUN}"
        old = f"SELECT {db.row_id} FROM onceper_progress p WHERE ({is_running}) IS NOT TRUE {db.skip_locked}"
        db.batch([(f"DELETE FROM onceper_progress WHERE {db.among.format(old)}", {})])
