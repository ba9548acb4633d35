"""Takes a Python value apart and puts it together again, without running any of its validators."""

import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from enum import Enum
from typing import Any
from uuid import UUID

Path = tuple[str | int, ...]

SCALARS = frozenset({str, int, float, bool, type(None)})
KEY = "(key)"  # The last step of the path to a dict's key, as opposed to its value.
ABSENT: Any = object()


class Label(str):
    """A step that is spelled from a dict's key or a set's member. It is data, so no message may show it."""


def label(member: object) -> Label:
    """Paths are stored, so this must be the same in every process, and before and after a zone is restored."""
    if isinstance(member, Enum):
        member = member.value
    if isinstance(member, datetime):
        return Label(member.replace(tzinfo=None).isoformat())
    return Label(member if isinstance(member, str | int | UUID) else "*")


@dataclasses.dataclass(frozen=True)
class Record:
    """What there is to know of a model's or a dataclass's class."""

    fields: tuple[str, ...]
    is_model: bool
    is_root: bool
    validates: bool  # Whether making an instance runs code that pydantic runs again when it reads one.

    def attributes(self, value: Any) -> dict[str, Any]:
        if not self.is_model:
            return {name: getattr(value, name, ABSENT) for name in self.fields}
        found: dict[str, Any] = value.__dict__
        if len(found) != len(self.fields):  # A cached property is kept among the fields.
            found = {name: found.get(name, ABSENT) for name in self.fields}
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        return found | (extra or {}) | (private or {}) if extra or private else found

    def steps(self, name: str) -> Path:
        if name in self.fields:
            return () if self.is_root else (name,)
        return (name if name.startswith("_") else Label(name),)

    def with_attributes(self, value: Any, attributes: dict[str, Any]) -> Any:
        changed = copy.copy(value)
        for name, attribute in attributes.items():
            if attribute is ABSENT:
                continue
            if not self.is_model:
                object.__setattr__(changed, name, attribute)
            elif name in self.fields:
                changed.__dict__[name] = attribute
            elif name in (changed.__pydantic_private__ or ()):
                changed.__pydantic_private__[name] = attribute
            else:
                changed.__pydantic_extra__[name] = attribute
        return changed


@functools.lru_cache(maxsize=1024)
def record_of(cls: type) -> Record | None:
    from pydantic import BaseModel, RootModel
    from pydantic.dataclasses import is_pydantic_dataclass

    if issubclass(cls, BaseModel):
        return Record(tuple(cls.model_fields), is_model=True, is_root=issubclass(cls, RootModel), validates=True)
    if dataclasses.is_dataclass(cls):
        names = tuple(field.name for field in dataclasses.fields(cls))
        validates = hasattr(cls, "__post_init__") or is_pydantic_dataclass(cls)
        return Record(names, is_model=False, is_root=False, validates=validates)
    return None


def is_record(value: Any) -> bool:
    return record_of(value.__class__) is not None


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and everything in it."""
    yield path, value
    for steps, part in _parts(value):
        yield from walk(part, path + steps)


def rewritten(value: Any, change: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Pass the value and everything in it through `change`. What holds a changed part is copied, never altered."""
    value = change(path, value)
    parts = _parts(value)
    if not parts:
        return value
    changed = [rewritten(part, change, path + steps) for steps, part in parts]
    if all(new is old for new, (_, old) in zip(changed, parts, strict=True)):
        return value
    return _with_parts(value, changed)


def _parts(value: Any) -> list[tuple[Path, Any]]:
    if type(value) in SCALARS:
        return []
    if record := record_of(value.__class__):
        return [(record.steps(name), attribute) for name, attribute in record.attributes(value).items()]
    if isinstance(value, dict):
        keys: list[tuple[Path, Any]] = [((label(key), KEY), key) for key in value]
        return keys + [((label(key),), item) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return [((index,), item) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [((label(member),), member) for member in value]
    return []


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if record := record_of(value.__class__):
        return record.with_attributes(value, dict(zip(record.attributes(value), parts, strict=True)))
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.clear()
        for key, item in zip(parts[: len(value)], parts[len(value) :], strict=True):
            changed[key] = item
        return changed
    if isinstance(value, deque):
        return deque(parts, value.maxlen)
    if hasattr(value, "_make"):  # It is a named tuple.
        return value._make(parts)
    return type(value)(parts)
