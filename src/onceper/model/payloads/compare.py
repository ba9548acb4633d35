"""Finds where two values differ. It is stricter than `==`, to which True is 1 and a zone is only an offset."""

import functools
from collections import deque
from collections.abc import Callable
from datetime import datetime, time
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from onceper.model.payloads.parts import ABSENT, KEY, SCALARS, Path, Record, is_record, label, record_of


class Difference(NamedTuple):
    given: Any
    arrived: Any
    path: Path = ()
    in_type: bool = False  # If so, any difference in what the two hold is listed apart.
    validated: bool = False  # Whether it lies in an instance whose validators had run before it was enqueued.

    @property
    def in_type_alone(self) -> bool:
        """Whether the two are equal values. Classes with named fields are never taken for each other."""
        if not self.in_type or is_record(self.given):
            return False
        if hasattr(self.given, "_fields") and hasattr(self.arrived, "_fields"):
            return False
        return (self.given == self.arrived) is True


Comparison = Callable[[Any, Any], list[Difference]]


def differences(given: Any, arrived: Any) -> list[Difference]:
    kind: type = type(given)
    arrived_kind: type = type(arrived)
    if kind is arrived_kind:
        if kind in SCALARS:
            return [] if given == arrived else [Difference(given, arrived)]
        return _comparison(kind)(given, arrived)
    if kind is int and arrived_kind is float and given == arrived:
        return []  # To Python's typing, an int is a float.
    if _generic_origin(kind) is arrived_kind or _generic_origin(arrived_kind) is kind:
        return _comparison(kind)(given, arrived)
    comparison = _comparison(kind)
    if comparison is _of_others or comparison is not _comparison(arrived_kind):
        return [Difference(given, arrived, in_type=True)]
    return [Difference(given, arrived, in_type=True), *comparison(given, arrived)]


def _generic_origin(cls: type) -> object:
    """`Box` for the model `Box[int]`. To pydantic, the instances of the two are equal."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin")


@functools.lru_cache(maxsize=1024)
def _comparison(cls: type) -> Comparison:
    if record := record_of(cls):
        return functools.partial(_of_records, record)
    if issubclass(cls, dict):
        return _of_dicts
    if issubclass(cls, list | tuple | deque):
        return _of_sequences
    if issubclass(cls, set | frozenset):
        return _of_sets
    if issubclass(cls, datetime | time):
        return _of_times
    return _of_others


# The loops below pass over an unchanged scalar in place, since a call for each would double the cost of a payload.


def _of_records(record: Record, given: Any, arrived: Any) -> list[Difference]:
    given_attributes, arrived_attributes = record.attributes(given), record.attributes(arrived)
    found = []
    for name, part in given_attributes.items():
        other = arrived_attributes.get(name, ABSENT)
        if type(part) is type(other) and type(part) in SCALARS and part == other:
            continue
        if inner := differences(part, other):
            found += _under(record.steps(name), inner, record.validates)
    if not found and len(given_attributes) != len(arrived_attributes):
        return [Difference(given, arrived)]
    return found


def _of_dicts(given: dict[Any, Any], arrived: dict[Any, Any]) -> list[Difference]:
    if given.keys() != arrived.keys():
        return [Difference(given, arrived)]
    found = []
    keys_are_text = True
    for key, arrived_key in zip(given, arrived):  # noqa: B905 (their lengths are equal, and `strict` is slow)
        if type(key) is not str or type(arrived_key) is not str:
            keys_are_text = False
        part, other = given[key], arrived[key]
        if type(part) is type(other) and type(part) in SCALARS and part == other:
            continue
        if inner := differences(part, other):
            found += _under((label(key),), inner)
    return found if keys_are_text else found + _of_members(given, arrived, KEY)


def _of_sequences(given: Any, arrived: Any) -> list[Difference]:
    if len(given) != len(arrived):
        return [Difference(given, arrived)]
    found = []
    for index, (part, other) in enumerate(zip(given, arrived)):  # noqa: B905 (as above)
        if type(part) is type(other) and type(part) in SCALARS and part == other:
            continue
        if inner := differences(part, other):
            found += _under((index,), inner)
    return found


def _of_sets(given: Any, arrived: Any) -> list[Difference]:
    return _of_members(given, arrived) if given == arrived else [Difference(given, arrived)]


def _of_members(given: Any, arrived: Any, *last_steps: str) -> list[Difference]:
    """Compare each member of a set, or key of a dict, with the one that it equals."""
    equals = {member: member for member in arrived}
    found = []
    for member in given:
        if inner := differences(member, equals[member]):
            found += _under((label(member), *last_steps), inner)
    return found


def _of_times(given: datetime | time, arrived: datetime | time) -> list[Difference]:
    return [] if _same_clock(given, arrived) and given == arrived else [Difference(given, arrived)]


def _same_clock(given: datetime | time, arrived: datetime | time) -> bool:
    zone, arrived_zone = given.tzinfo, arrived.tzinfo
    if given.fold != arrived.fold:
        return False
    if zone is None or arrived_zone is None or zone is arrived_zone:
        return zone is arrived_zone
    if isinstance(zone, ZoneInfo):
        return isinstance(arrived_zone, ZoneInfo) and zone.key is not None and zone.key == arrived_zone.key
    # Only a fixed offset can say what it is without a date. Which class carries it makes no difference.
    offset = zone.utcoffset(None)
    return zone == arrived_zone if offset is None else offset == arrived_zone.utcoffset(None)


def _of_others(given: Any, arrived: Any) -> list[Difference]:
    equal = given is arrived or given == arrived
    if type(equal) is not bool or (not equal and _equal_only_to_itself(type(given))):
        equal = _same_state(given, arrived)
    return [] if equal else [Difference(given, arrived)]


def _equal_only_to_itself(cls: Any) -> bool:
    return cls.__eq__ is object.__eq__


def _same_state(given: object, arrived: object) -> bool:
    """For a class whose `==` says nothing, or answers with an array, compare what `copy` would carry over."""
    try:
        return not differences(given.__reduce_ex__(4), arrived.__reduce_ex__(4))
    except TypeError:
        return False


def _under(steps: Path, inner: list[Difference], validated: bool = False) -> list[Difference]:
    return [one._replace(path=steps + one.path, validated=validated or one.validated) for one in inner]
