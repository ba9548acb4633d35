"""How jobs spell their keys. No two different jobs can spell the same one.

A name holds no colon. Nor do a subject and a label, once escaped. A given key is kept as it is, so one that spells
`subject:period` names that subject's job for the period.
"""

import hashlib
import os
import re
import string
import time
from datetime import UTC, datetime
from urllib.parse import quote
from uuid import UUID

from onceper.errors import InvalidInput

MAX_KEY_BYTES = 512
MAX_NAME_BYTES = 200
MAX_WIRE_LENGTH = 255

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")
_OF_SUBJECT = re.compile(r"[^:]+:([^:]+):([0-9]{4}(?:-[-0-9WQ]{2,5})?)")
# "%" starts an escape and ";" starts what we append. A receiver may take the other three for quoting or a list.
_KEPT_IN_KEYS = "".join(mark for mark in string.punctuation if mark not in '%;"\\,')


def checked(text: object, what: str, limit: int = MAX_KEY_BYTES) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a str, not {type(text).__name__}")
    if not text or text.isspace():
        raise InvalidInput(f"{what} is empty")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} holds a lone surrogate, which is not valid Unicode") from None
    if size > limit:
        raise InvalidInput(f"{what} is {size} bytes long; the limit is {limit} bytes")
    if control := _CONTROL.search(text):
        raise InvalidInput(f"{what} holds the control character {control[0]!r}")
    return text


def checked_name(name: object) -> str:
    name = checked(name, "name", MAX_NAME_BYTES)
    if ":" in name or name == "*":
        raise InvalidInput(f"name {name!r} cannot be '*' or hold a colon, which parts a key from its name")
    return name


def escape(text: str) -> str:
    return text.replace("%", "%25").replace(":", "%3A")


def unique() -> str:
    """32 hex digits that sort by time, so that new keys stay together in the index."""
    return f"{time.time_ns() >> 10:014x}{os.urandom(9).hex()}"


def given(name: str, key: object) -> str:
    return f"{name}:{checked(key, 'key')}"


def instant(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat().replace("+00:00", "Z")


def of_rule(name: str, rule_id: str) -> str:
    """How the keys of a rule's jobs begin."""
    return f"{name}:rule:{rule_id}"


def by_hand(prefix: str, now: float) -> str:
    """The key of a cron's or a rule's run that someone asked for, outside its schedule."""
    return f"{prefix}:{instant(int(now))}:now-{unique()}"


def is_by_hand(key: str) -> bool:
    return "Z:now-" in key


def asked_for(key: object) -> str | None:
    """The occasion of a run outside the schedule, if whoever asked for it gave a key that makes it happen once."""
    return None if key is None else f"now:{checked(key, 'key')}"


def tick_in(rest: str) -> datetime:
    """The instant in what follows a cron's name or a rule's id in a key."""
    return datetime.fromisoformat(rest.partition("Z")[0] + "Z")


def subject_text(subject: object) -> str:
    if isinstance(subject, bool) or not isinstance(subject, str | int | UUID):
        raise InvalidInput(f"a subject must be a str, an int or a UUID, not {type(subject).__name__}")
    return checked(str.__str__(subject) if isinstance(subject, str) else str(subject), "subject")


def of_subject(name: str, subject: str, period: str, again: str = "") -> str:
    return f"{name}:{escape(subject)}:{period}" + (f":again:{escape(again)}" if again else "")


def subject_and_period(key: str) -> tuple[str, str] | None:
    """The subject and the label in a key that spells `name:subject:period`."""
    if not (found := _OF_SUBJECT.fullmatch(key)):
        return None
    subject = found[1].replace("%3A", ":").replace("%25", "%")
    return (subject, found[2]) if escape(subject) == found[1] else None


def as_uuid(wire_key: str) -> str:
    """In the form of a random UUID, which is the one that receivers check for. It too must never change."""
    return str(UUID(bytes=hashlib.sha256(wire_key.encode()).digest()[:16], version=4))


def wire_key(key: str, version: int, fresh_keys: int = 0) -> str:
    """Spell a job's key and payload version as a header can carry them. No two share a spelling.

    Receivers remember these, so the spelling must never change between releases.
    """
    spelled = quote(key, safe=_KEPT_IN_KEYS, errors="surrogatepass")
    if version != 1:
        spelled += f";v{version}"
    if fresh_keys:
        spelled += f";k{fresh_keys + 1}"
    if len(spelled) <= MAX_WIRE_LENGTH:
        return spelled
    digest = ";sha256=" + hashlib.sha256(spelled.encode()).hexdigest()
    return spelled[: MAX_WIRE_LENGTH - len(digest)] + digest
