"""The stored form of a payload: its JSON, with notes in front only if JSON alone would lose something.

    {"id":7}
    ["onceper:1", {"zones":{"at":["Europe/Paris",0]}}, {"id":7,"at":"2027-03-27T09:00:00+01:00"}]

pydantic writes no space after a comma, so no payload's own JSON starts like the second line. That form is an array so
that code which knows nothing of notes fails on it, where it could take an object for a model with all its defaults.
"""

import base64
import functools
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from onceper.errors import InvalidInput
from onceper.model.payloads.parts import ABSENT, SCALARS, Path, is_record, rewritten, walk

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_OPENING = '["onceper:1", '
_SEPARATOR = ", "
_LONGEST_STEP = 100
_DECODER = json.JSONDecoder()
_ENCODER = json.JSONEncoder(separators=(",", ":"))

Clock = tuple[str | None, int]  # A zone's name, and the fold.


@dataclass
class Notes:
    """What the JSON does not say. The names of these fields are stored, and so are the places, such as `stops.0.at`."""

    zones: dict[str, Clock] = field(default_factory=dict)
    bytes_prefix: str = ""  # Each string that starts with it stands for bytes, in base64.
    tuples: list[str] = field(default_factory=list)
    as_written: list[str] = field(default_factory=list)  # The JSON holds the value, whatever a validator makes of it.

    def around(self, text: str) -> str:
        said = {name: note for name, note in vars(self).items() if note}
        return f"{_OPENING}{_ENCODER.encode(said)}{_SEPARATOR}{text}]" if said else text

    def parsed(self, text: str) -> Any:
        """The JSON value, with its bytes decoded."""
        value = json.loads(text)
        return rewritten(value, self._decoded) if self.bytes_prefix else value

    def _decoded(self, path: Path, part: object) -> object:
        if isinstance(part, str) and part.startswith(self.bytes_prefix):
            return base64.b64decode(part.removeprefix(self.bytes_prefix))
        return part

    def restore(self, value: Any, text: str) -> Any:
        """Amend the value that was validated from `text`. A note on a place that the type has lost does nothing."""
        written = self.parsed(text) if self.as_written else None
        as_written, tuples = set(self.as_written), set(self.tuples)

        def amended(path: Path, part: Any) -> Any:
            if as_written and place(path) in as_written:
                part = _as_written(part, _at(written, path))
            if tuples and type(part) is list and place(path) in tuples:
                return tuple(part)
            if isinstance(part, datetime | time) and (clock := self.zones.get(place(path))):
                return _on_clock(part, *clock)
            return part

        return rewritten(value, amended)

    def after_upgrade(self, old: Any, new: Any) -> "Notes":
        """The notes that hold once steps have made one JSON value of another. A note follows a value that is moved."""
        before = {place(path): part for path, part in walk(old)}
        after = {place(path): part for path, part in walk(new)}
        was_as_written = set(self.as_written)
        # A time that a step has changed keeps the zone of its place, but any other changed value is validated anew.
        zones = dict(self.zones)
        as_written = [where for where in self.as_written if before.get(where) == after.get(where)]

        notes_on: defaultdict[object, set[tuple[Clock | None, bool]]] = defaultdict(set)
        for where, part in before.items():
            if type(part) in SCALARS:
                notes_on[part].add((self.zones.get(where), where in was_as_written))
        for where, part in after.items():
            moved = type(part) in SCALARS and part in notes_on and part != before.get(where)
            if not moved:
                continue
            zones.pop(where, None)
            if len(notes_on[part]) > 1:
                continue  # It may have come from several places, whose notes disagree.
            [(clock, is_as_written)] = notes_on[part]
            if clock:
                zones[where] = clock
            if is_as_written:
                as_written.append(where)
        return replace(self, zones=zones, as_written=as_written)


def split(stored: str) -> tuple[Notes | None, str]:
    """The notes of a stored payload, if it has any, and its own JSON."""
    if not stored.startswith(_OPENING):
        return None, stored
    said, end = _DECODER.raw_decode(stored, len(_OPENING))
    notes = Notes(**said)
    notes.zones = {where: (zone, fold) for where, (zone, fold) in notes.zones.items()}
    return notes, stored[end + len(_SEPARATOR) : -1]


def plain_text(stored: str) -> str:
    """A stored payload's own JSON, without the notes."""
    return split(stored)[1]


def plain(stored: str) -> Any:
    """A stored payload as the JSON value that records show and `upgrade=` steps take."""
    return json.loads(plain_text(stored))


def place(path: Path) -> str:
    """Two paths may share a spelling. If that matters to a payload, it does not read back whole and is refused."""
    return ".".join([str(step)[:_LONGEST_STEP] for step in path])


def clocks_in(payload: object) -> dict[str, Clock]:
    clocks = {}
    for path, part in walk(payload):
        if isinstance(part, datetime | time):
            zone = part.tzinfo.key if isinstance(part.tzinfo, ZoneInfo) else None
            if zone or part.fold:
                clocks[place(path)] = zone, part.fold
    return clocks


def in_base64(payload: object, prefix: str) -> Any:
    """A copy whose bytes are all ASCII. They stay bytes, which is what the serializer expects in their places."""

    def encoded(path: Path, part: object) -> object:
        return prefix.encode() + base64.b64encode(part) if isinstance(part, bytes) else part

    return rewritten(payload, encoded)


def _on_clock(moment: datetime | time, name: str | None, fold: int) -> datetime | time:
    if name is None:
        return moment.replace(fold=fold)
    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput("payload holds a time in a zone that is unknown here: update tzdata") from None
    local = moment.replace(tzinfo=zone, fold=fold)
    if not isinstance(moment, datetime):
        return local
    stored_offset, offset = moment.utcoffset(), local.utcoffset()
    if stored_offset is None or offset is None:
        return moment
    # JSON drops the seconds of an offset. A larger gap means that the time was written in another zone, or that the
    # zone's rules have changed since, and then it is the instant that holds.
    return local if abs(offset - stored_offset) < timedelta(minutes=1) else moment.astimezone(zone)


def _at(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return ABSENT
    return value


def _as_written(validated: Any, written: object) -> Any:
    """Read a part of the JSON as the bare class that the validators gave it, if it can be."""
    if written is ABSENT or is_record(validated):
        return validated
    try:
        return _adapter(validated.__class__).validate_python(written)
    except (ValueError, TypeError, RuntimeError):  # The last is for a class that pydantic does not know.
        return validated


@functools.lru_cache(maxsize=128)
def _adapter(cls: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(cls)
