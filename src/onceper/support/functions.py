"""A function that a user registered: what it is called, where it is, and what its parameters ask for."""

import functools
import inspect
import os
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, SimpleNamespace
from typing import Any

from onceper.errors import BuildError


class Function:
    def __init__(self, call: Callable[..., Any]) -> None:
        if not callable(call):
            raise TypeError(f"expected a function, got {call!r}; options such as name= are passed by keyword")
        self.call = call
        self.bound: set[str] = set()  # a partial's keywords, which are not ours to fill
        target: Any = call
        while isinstance(target, functools.partial):
            self.bound |= target.keywords.keys()
            target = target.func
        own_name = getattr(target, "__qualname__", "<lambda>").rpartition("<locals>.")[2]
        self.name = own_name if target is call and own_name != "<lambda>" else None  # None for a partial or a lambda
        self.path = f"{getattr(target, '__module__', '')}.{own_name}"
        self.is_async = inspect.iscoroutinefunction(call)

        body = inspect.unwrap(target)
        self.is_decorated = body is not target
        if not inspect.isroutine(body):
            body = body.__init__ if inspect.isclass(body) else body.__call__
        frame = _registering_frame()
        self.where = f"{self.path} at {_place(body, frame)}"

        try:
            self.signature = _signature(call)
        except ValueError:  # Some built-ins have no signature.
            self.signature = inspect.Signature()
        self._globals = getattr(body, "__globals__", frame.f_globals)
        # An annotation kept as text may name something local to the function that registers it.
        local = {} if frame.f_locals is frame.f_globals else frame.f_locals
        self._locals = {word: local[word] for word in re.findall(r"\w+", str(self.signature)) if word in local}

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return [
            parameter
            for parameter in self.signature.parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in self.bound
        ]

    @property
    def is_generator(self) -> bool:
        body = inspect.unwrap(self.call)
        return inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    @property
    def returns(self) -> Any:
        """The type that it is declared to return. `Any` if there is none, or it is known only to a type checker."""
        annotation = self.signature.return_annotation
        try:
            return Any if annotation is self.signature.empty else self.evaluate(annotation)
        except ValueError:
            return Any

    def evaluate(self, annotation: Any) -> Any:
        """The type that an annotation stands for, also if it is kept as text."""
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, self._globals, self._locals, include_extras=True)["it"]
        except Exception as error:
            raise ValueError(f"cannot read the annotation {annotation!r}: {error}") from None


def _registering_frame() -> FrameType:
    """The nearest frame that is the user's, or that is a module being imported."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        if frame.f_globals.get("__name__", "").partition(".")[0] != "onceper":
            break
        frame = frame.f_back
    return frame


def _place(body: Any, registering: FrameType) -> str:
    """The file and line of a function's definition or, if it is in no file, of its registration."""
    code = getattr(body, "__code__", None)
    if code and not code.co_filename.startswith("<"):
        file, line = code.co_filename, code.co_firstlineno
    else:
        file, line = registering.f_code.co_filename, registering.f_lineno
    return f"{file.removeprefix(os.getcwd() + os.sep)}:{line}"


def _signature(call: Callable[..., Any]) -> inspect.Signature:
    """The wrapped function's signature, unless its wrapper spells out some of the same parameters and no others."""
    inner = inspect.signature(call)
    if not inspect.isfunction(call) or not hasattr(call, "__wrapped__") or hasattr(call, "__signature__"):
        return inner
    own = list(inspect.signature(call, follow_wrapped=False).parameters.values())
    if any(parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in own):
        return inner
    return inner.replace(parameters=own) if all(parameter.name in inner.parameters for parameter in own) else inner


class Mistakes:
    """Gathers what is wrong with an app, so that all of it is reported together."""

    def __init__(self, found: list[str] | None = None, prefix: str = "") -> None:
        self._found = [] if found is None else found
        self._prefix = prefix

    def about(self, subject: str) -> "Mistakes":
        return Mistakes(self._found, f"{subject}: ")

    def add(self, text: str) -> None:
        self._found.append(self._prefix + text)

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            self.add(getattr(error, "reason", str(error)))

    def raise_any(self) -> None:
        if self._found:
            raise BuildError(list(dict.fromkeys(self._found)))
