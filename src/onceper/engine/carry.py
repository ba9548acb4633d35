"""`App(carry=)`: context variables whose values go from the caller of `enqueue` to the run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from onceper.engine.middleware import Observed
from onceper.errors import InvalidInput
from onceper.model import carried


class Carry:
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
        values = {name: context[variable] for name, variable in self._variables.items() if variable in context}
        return carried.stored(values) if values else None

    @contextmanager
    def middleware(self, run: Observed) -> Iterator[None]:
        """Each run has a context of its own, so nothing needs to be reset."""
        for name, value in carried.restored(run.row.carried or "{}").items():
            if variable := self._variables.get(name):
                variable.set(value)
        yield
