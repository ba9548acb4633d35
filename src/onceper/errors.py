"""The exceptions that onceper raises, and those that a handler raises to have its say."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onceper.model.records import JobRecord


class OnceperError(Exception):
    """Base of the errors whose message alone tells the user what to change."""


class BuildError(OnceperError):
    """Every mistake found in an app, one a line."""

    def __init__(self, mistakes: Sequence[str]) -> None:
        super().__init__(mistakes)
        self.mistakes = list(mistakes)

    def __str__(self) -> str:
        return "\n".join(self.mistakes)


class DatabaseError(OnceperError):
    """The database cannot be opened, or refused a statement."""


class DatabaseLocked(DatabaseError):
    """Another transaction has held SQLite's only write lock for too long."""


class InvalidInput(OnceperError, ValueError):
    """An argument that cannot be stored or understood. Nothing was written."""


class BadAddress(InvalidInput):
    """A URL that can never be sent to. Raised in a delivery's handler, it fails the job at once."""

    error_class = "bad_url"


class BadMessage(BadAddress):
    """An e-mail with an address or a header that can never be sent."""

    error_class = "bad_message"


class NotFound(OnceperError, LookupError):
    """No job, name, rule or service matches."""


class Refused(OnceperError, ValueError):
    """The operation would be unsafe, or has no meaning, in the present state."""


class JobLost(OnceperError):
    """The job no longer belongs to this run, so the transaction must roll back."""


class JobFailed(OnceperError):
    """A job that was waited for has ended without being done. If its state is `unknown`, it may have happened."""

    def __init__(self, record: "JobRecord") -> None:
        super().__init__(record)
        self.record = record

    def __str__(self) -> str:
        job = self.record
        return f"{job.key} ended {job.state}" + (f": {job.error}" if job.error else "")


class CronRunning(OnceperError):
    """The cron's previous run is still going, here or on another replica."""


class Permanent(Exception):
    """Raise it in a handler when trying again cannot help."""


class NoTransaction(InvalidInput, Permanent):
    """A connection commits each statement by itself. A handler that ran again would repeat what it has committed."""


class Retry(Exception):
    """Raise it in a handler to try again, not before `after`. It spends an attempt."""

    def __init__(self, *args: object, after: timedelta | float | str | None = None) -> None:
        super().__init__(*args)
        self.after = after


class Snooze(Retry):
    """Raise it in a handler to run again after this long. It is no failure, and spends no attempt."""

    def __init__(self, after: timedelta | float | str) -> None:
        super().__init__(after, after=after)


class Unknown(Exception):
    """Raise it in a handler whose effect may or may not have happened."""
