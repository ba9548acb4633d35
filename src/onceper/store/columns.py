"""What the store reads from the annotations of a row type: each column's type, and its marks."""

import functools
from collections.abc import Iterable
from types import NoneType
from typing import Annotated, Any, get_args, get_origin, get_type_hints


def typed(row_type: type, names: Iterable[str] | None = None) -> dict[str, type]:
    """The type of each named column, or of all, as `Database.rows` takes them."""
    types = _types(row_type)
    return types if names is None else {name: types[name] for name in names}


def marked(row_type: type, mark: Any) -> list[str]:
    """The columns that are annotated with this mark."""
    [_, label] = get_args(mark)
    hints = get_type_hints(row_type, include_extras=True)
    return [name for name, hint in hints.items() if get_origin(hint) is Annotated and label in get_args(hint)]


def is_optional(row_type: type, name: str) -> bool:
    return NoneType in get_args(get_type_hints(row_type)[name])


@functools.cache
def _types(row_type: type) -> dict[str, type]:
    return {name: next(iter(get_args(hint)), hint) for name, hint in get_type_hints(row_type).items()}
