"""A job's options, as the rules for outcomes read them."""

import functools
import json
import zlib
from dataclasses import dataclass

FIRST_BACKOFF = 15.0
MAX_BACKOFF = 4 * 3600.0  # the default attempts then end within 23 hours, and receivers often keep a key for 24
MAIL_TIMEOUT = 600.0  # RFC 5321 gives a server this long to answer a message's final dot

# The options that a claim stores in the job's row, each with its key in that JSON.
_STORED = {
    "delivers": "delivers",
    "repeatable": "repeatable",
    "dedupes_for": "dedupes_for",
    "settle": "settle",
    "trouble_hooks": "tell",
}


@dataclass(frozen=True)
class Policy:
    attempts: int = 15
    attempts_under_a_rule: int = 1  # for a rule that gives none of its own
    backoff: float = FIRST_BACKOFF
    timeout: float | None = None
    mail_timeout: float | None = None  # in place of `timeout` once an e-mail is marked
    delivers: bool = False  # it can have no effect before its row is marked as sending
    repeatable: bool = False
    dedupes_for: float | None = None
    settle: float | None = None  # the wait before its lookup is asked; None if it has no lookup
    trouble_hooks: tuple[str, ...] = ()  # the jobs to make when it ends failed or unknown

    @property
    def has_lookup(self) -> bool:
        return self.settle is not None

    @functools.cached_property
    def repeats_freely(self) -> bool:
        """A plain job that is safe to repeat, and has no better way to settle a doubt, is never held up by one."""
        return self.repeatable and not (self.delivers or self.has_lookup or self.dedupes_for)

    @property
    def window(self) -> float:
        """For how long after the first try a repeat may still start.

        That leaves one timeout for the repeat to arrive and one as a margin. With no timeout, it leaves an hour a day.
        """
        length = self.dedupes_for or 0
        return length - (2 * self.timeout if self.timeout else length / 24)

    def time_to_answer(self, origin: str | None) -> float:
        """The seconds from a delivery's mark to its deadline."""
        is_mail = origin is not None and origin.startswith("smtp")
        return (self.mail_timeout if is_mail else None) or self.timeout or 0

    @functools.cached_property
    def stored(self) -> str:
        """The part that a claim stores in the row, for a worker that must take the job back without its handler."""
        ours = {
            key: getattr(self, name) for name, key in _STORED.items() if getattr(self, name) != getattr(Policy, name)
        }
        return json.dumps(ours, separators=(",", ":"))

    @staticmethod
    def restored(terms: str | None) -> "Policy":
        try:
            stored = json.loads(terms or "{}")
            return Policy(**{name: stored[key] for name, key in _STORED.items() if key in stored})
        except (ValueError, TypeError):
            return Policy()

    def delay(self, key: str, failures: int) -> float:
        """The wait after so many failures. The jitter comes from the key, so that jobs which failed together spread."""
        jitter = 0.9 + 0.2 * zlib.crc32(f"{failures}{key}".encode()) / 2**32
        return float(min(self.backoff * 2 ** min(failures - 1, 40), max(self.backoff, MAX_BACKOFF)) * jitter)
