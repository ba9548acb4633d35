"""`App(carry=)`: context variables whose values go from the caller of `enqueue` to the run."""

import functools
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any
from uuid import UUID

from onceper.engine.middleware import Observed
from onceper.errors import InvalidInput
from onceper.model.payloads import Codec

MAX_CARRIED_BYTES = 8 << 10


class Carry:
    """Values are stored under their variables' names, each in a list. A UUID has its type's name beside it."""

    def __init__(self, variables: Iterable[ContextVar[Any]] = ()) -> None:
        if not isinstance(variables, Iterable) or isinstance(variables, str):
            raise InvalidInput("carry takes a list of context variables, as in carry=[request_id]")
        self._variables: dict[str, ContextVar[Any]] = {}
        for variable in variables:
            if not isinstance(variable, ContextVar):
                raise InvalidInput(f"carry takes instances of contextvars.ContextVar, not {type(variable).__name__}")
            if self._variables.setdefault(variable.name, variable) is not variable:
                raise InvalidInput(f"carry has two variables named {variable.name!r}, and stores each by its name")

    def __bool__(self) -> bool:
        return bool(self._variables)

    def values(self) -> str | None:
        """What a job that is enqueued here and now carries. A variable that is not set is left out."""
        if not self._variables:
            return None
        context = copy_context()
        values = {name: _entry(name, context[one]) for name, one in self._variables.items() if one in context}
        text = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
        if (size := len(text.encode())) > MAX_CARRIED_BYTES:
            names = ", ".join(values)
            raise InvalidInput(f"what carry takes from {names} is {size:,} bytes; the limit is {MAX_CARRIED_BYTES:,}")
        return text if values else None

    @contextmanager
    def middleware(self, run: Observed) -> Iterator[None]:
        """Each run has a context of its own, so nothing needs to be reset."""
        for name, (value, *kind) in json.loads(run.row.carried or "{}").items():
            if variable := self._variables.get(name):
                variable.set(UUID(value) if kind else value)
        yield


def _entry(name: str, value: object) -> list[object]:
    if isinstance(value, UUID):
        return [str(value), "UUID"]
    try:
        return [json.loads(_codec().encode(value))]
    except InvalidInput:
        raise InvalidInput(
            f"the context variable {name} holds a {type(value).__name__} that cannot be carried: "
            f"it must be a UUID, or plain JSON values of up to {MAX_CARRIED_BYTES:,} bytes"
        ) from None


@functools.cache
def _codec() -> Codec:
    return Codec(Any)
