"""Records as files in a private temporary folder, since a web server may answer each request from another process.

A file's first line is the record, and each further line an entry that was added while it ran. Trouble with the folder
never reaches a run: its record is then only in its own process.
"""

import dataclasses
import functools
import hashlib
import json
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from onceper.engine.capture.runs import LogLine, RunRecord, Statement

UNUSED_SECONDS = 86400


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, database: str) -> "Folder | None":
        """None unless the folder is this user's alone."""
        with suppress(OSError):
            parent = Path(tempfile.gettempdir()) / f"onceper-runs-{os.getuid()}"
            parent.mkdir(0o700, exist_ok=True)
            found = parent.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
                return cls(parent / _digest(database))
        return None

    def begin(self, record: RunRecord, most: int) -> None:
        with suppress(OSError):
            if not self.path.exists():
                self.path.mkdir(exist_ok=True)
                self._remove_unused()
            self._write(record)
            record.on_entry = functools.partial(self._append, self._file(record))
            for old in sorted(self.path.glob(f"{_kind(record)}-*"))[:-most]:
                old.unlink(missing_ok=True)

    def finish(self, record: RunRecord) -> None:
        """It is written anew, since a statement's duration is known only after it was added."""
        with suppress(OSError):
            if self._file(record).exists():
                self._write(record)

    def of_crons(self) -> list[RunRecord]:
        return self._read("cron-*")

    def of_key(self, key: str) -> list[RunRecord]:
        return self._read(f"*-{_digest(key)}-*")

    def _remove_unused(self) -> None:
        """Those of other databases."""
        for other in self.path.parent.iterdir():
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    shutil.rmtree(other)

    def _file(self, record: RunRecord) -> Path:
        return self.path / f"{_kind(record)}-{record.began:020.6f}-{_digest(record.key)}-{record.id}"

    def _write(self, record: RunRecord) -> None:
        draft = self.path / f"draft.{record.id}"
        draft.write_text(json.dumps(dataclasses.asdict(record), default=datetime.isoformat) + "\n")
        draft.replace(self._file(record))

    @staticmethod
    def _append(file: Path, entry: Statement | LogLine) -> None:
        with suppress(OSError), file.open("r+") as lines:
            lines.seek(0, os.SEEK_END)
            lines.write(json.dumps(dataclasses.asdict(entry)) + "\n")

    def _read(self, pattern: str) -> list[RunRecord]:
        found = []
        for file in self.path.glob(pattern):
            with suppress(OSError, ValueError, TypeError, KeyError):  # it has just gone, or another version wrote it
                found.append(_restored(file.read_text()))
        return found


def _kind(record: RunRecord) -> str:
    return "cron" if record.is_cron else "job"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _restored(text: str) -> RunRecord:
    fields, *added = map(json.loads, text.split("\n")[:-1])  # the last line may be half written
    entries = [*fields.pop("statements"), *fields.pop("logs"), *added]
    record = RunRecord(**fields | {"started_at": datetime.fromisoformat(fields["started_at"])})
    record.statements = [Statement(**entry) for entry in entries if "where" in entry]
    record.logs = [LogLine(**entry) for entry in entries if "level" in entry]
    if record.outcome is None and not _is_alive(record.pid):
        record.state, record.outcome, record.error = "error", "worker_lost", "its process ended during the run"
        record.ended = record.began + max((entry.at for entry in record.timeline), default=0)
    return record


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
