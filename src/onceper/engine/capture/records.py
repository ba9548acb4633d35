"""The newest records of this process, and of the host's other processes that use the same database."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onceper.engine.capture.folder import Folder
from onceper.engine.capture.runs import MAX_RUNS, RunRecord, recording
from onceper.engine.middleware import Observed


class Records:
    """The middleware. Crons' runs are kept apart, so that a burst of jobs does not push them out."""

    def __init__(self, database: Callable[[], str | None]) -> None:
        """`database` names the app's database, or gives None for one that no other process can reach."""
        self._crons: deque[RunRecord] = deque(maxlen=MAX_RUNS)
        self._jobs: deque[RunRecord] = deque(maxlen=MAX_RUNS)
        self._database = database

    @contextmanager
    def __call__(self, run: Observed) -> Iterator[None]:
        record, folder = RunRecord.of(run.row), self._folder()
        (self._crons if record.is_cron else self._jobs).append(record)
        if folder:
            folder.begin(record, MAX_RUNS)
        with recording(record):
            yield
        record.end(run.result)
        if folder:
            folder.finish(record)

    def cron_runs(self) -> list[RunRecord]:
        """Newest first."""
        return self._with_others(list(self._crons.copy()), lambda folder: folder.of_crons())[::-1][:MAX_RUNS]

    def for_key(self, key: str) -> list[RunRecord]:
        """The attempts at one job, oldest first."""
        own = [record for record in (*self._crons.copy(), *self._jobs.copy()) if record.key == key]
        return self._with_others(own, lambda folder: folder.of_key(key))

    def _with_others(self, own: list[RunRecord], read: Callable[[Folder], list[RunRecord]]) -> list[RunRecord]:
        folder = self._folder()
        others = [record for record in (read(folder) if folder else ()) if record.pid != os.getpid()]
        return sorted([*own, *others], key=lambda record: record.began)

    def _folder(self) -> Folder | None:
        database = self._database()
        return Folder.of(database) if database else None
