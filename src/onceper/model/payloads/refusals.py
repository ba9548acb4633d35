"""The words in which a payload is refused. They name types and fields, and never quote a value."""

import re
from datetime import datetime, time
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from onceper.model.payloads.compare import Difference
from onceper.model.payloads.parts import ABSENT, KEY, is_record
from onceper.model.payloads.shapes import ANYTHING, Declaration

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_DEPTH = 100
TOO_DEEP = f"payload is nested over {MAX_DEPTH} deep, or holds itself"


def too_large(size: str, limit: int) -> str:
    most = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return f"payload is {size} bytes as JSON; the limit is {most}"


def invalid(error: "ValidationError", declared: str) -> str:
    faults = error.errors()
    if "recursion limit" in faults[0]["msg"]:
        return TOO_DEEP
    # pydantic's own message quotes the values.
    lines = (": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]])) for fault in faults[:3])
    return f"payload is not a valid {declared}: {'; '.join(lines)}"


def unreadable(error: Exception, declared: str) -> str:
    return (
        f"payload cannot be read back as {declared}, which raises {type(error).__name__}: "
        "its validators must accept the JSON that it is stored as"
    )


def unwritable(payload: object, reason: str, declared: str) -> str:
    if "surrogate" in reason:
        return "payload holds a lone surrogate, which is not valid Unicode"
    if re.search("circular reference|recursion|depth", reason, re.I):
        return TOO_DEEP
    if unknown := re.search(r"unknown type: <class '(.+?)'>", reason):
        return f"payload holds a value of type {unknown[1]}, which JSON cannot carry"
    if wrong := re.search(r"Expected `(.+?)`.*?(?:field_name='(\w+)'.*?)?input_type=(\w+)\]", reason, re.S):
        where = f" in {wrong[2]}" if wrong[2] else ""
        return f"payload has the wrong type{where}: expected {wrong[1]}, got {wrong[3]}"
    return f"payload has the wrong type: a {type(payload).__name__} cannot be stored as {declared}"


def changed(difference: Difference, declaration: Declaration) -> str:
    path = difference.path
    if path and path[-1] is KEY:
        subject = f"a key of {_subject(declaration.spell(path[:-2]))}"
    else:
        subject = _subject(declaration.spell(path))
    if difference.given is ABSENT or difference.arrived is ABSENT:
        return f"{subject} would not arrive as it is: declare it as a field that is stored"
    if difference.in_type:
        return f"{subject} {_other_type(difference, ANYTHING in declaration.shapes_at(path))}"
    return f"{subject} {_other_value(difference.given, difference.arrived)}"


def _subject(where: str) -> str:
    return f"payload's {where}" if where else "payload"


def _other_type(difference: Difference, undeclared: bool) -> str:
    given, arrived = type(difference.given), type(difference.arrived)
    name = given.__name__
    if undeclared:
        advice = f"declare its type, in a dataclass or a model or as in dict[str, {name}], or convert it first"
    elif is_record(difference.given) and issubclass(given, arrived):
        advice = f"declare {name} itself, or a union whose members each have a discriminator field"
    elif is_record(difference.given):
        advice = f'declare {name} alone, or give each member of the union a discriminator field, `kind: Literal["..."]`'
    elif difference.arrived is None:
        advice = "declare it as a field that is stored, neither private nor excluded"
    else:
        advice = f"convert it first, or declare {name} with no type beside it that looks the same in JSON"
    return f"is of type {name} and would arrive as {arrived.__name__}: {advice}"


def _other_value(given: Any, arrived: Any) -> str:
    if isinstance(given, datetime | time) and _has_nameless_zone(given):
        return 'would lose its time zone: use one with a name, such as ZoneInfo("Europe/Paris"), or a fixed offset'
    if isinstance(given, dict):
        if lost := _lost_type(given, arrived):
            return f"has keys of type {lost}, which would arrive as another: declare them, as in dict[{lost}, ...]"
        return "would arrive with other keys: declare each of them, and pass those that have a default too"
    if isinstance(given, set | frozenset) and (lost := _lost_type(given, arrived)):
        return f"has members of type {lost}, which would arrive as another: declare them, as in set[{lost}]"
    return (
        "would arrive with another value: declare it as a field that is stored in full, neither private nor excluded, "
        "and keep a validator that changes it in a pydantic model"
    )


def _has_nameless_zone(moment: datetime | time) -> bool:
    if isinstance(moment.tzinfo, ZoneInfo):
        return moment.tzinfo.key is None
    return moment.tzinfo is not None and moment.tzinfo.utcoffset(None) is None


def _lost_type(given: Any, arrived: Any) -> str | None:
    """The name of a type that some missing member has, and none of those that came in its stead."""
    substitutes = {type(member) for member in arrived if member not in given}
    lost = {type(member) for member in given if member not in arrived} - substitutes - {str}
    return min((cls.__name__ for cls in lost), default=None)
