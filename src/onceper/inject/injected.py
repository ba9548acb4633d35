"""A function, and where each of its arguments comes from."""

import inspect
import typing
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Protocol

from onceper.functions import Function, Mistakes
from onceper.suggest import nearest


class Instances(Protocol):
    def get(self, kind: Any) -> Any: ...


def type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type | typing.NewType) else str(kind)


class Injected:
    """A function and the type that each of its parameters asks for.

    `given` are the types that the caller brings to each call, such as the run. The parameter named by `leading` takes
    a value of the caller's, such as the payload, whatever its type.
    """

    def __init__(
        self,
        function: Function,
        provided: Iterable[Any],
        mistakes: Mistakes,
        given: Sequence[Any] = (),
        leading: str | None = None,
    ) -> None:
        self.function = function
        self.leading = leading
        self.needs: dict[str, Any] = {}
        self.given: dict[str, Any] = {}
        self._positional = [p.name for p in function.parameters if p.kind is p.POSITIONAL_ONLY]
        for index, parameter in enumerate(function.parameters):
            if parameter.name != leading:
                with mistakes.caught():
                    self._plan(parameter, index == 0, list(provided), given)
        first = next(iter(function.signature.parameters.values()), None)
        in_front = first and first.name == leading and first.kind is not first.KEYWORD_ONLY
        self._is_hidden = bool(in_front and first and first.kind is first.VAR_POSITIONAL)
        self._payload_alone = in_front and not (self.needs or self.given or self._is_hidden)

    def _plan(self, parameter: inspect.Parameter, first: bool, provided: list[Any], given: Sequence[Any]) -> None:
        name = parameter.name
        # A decorator may supply an argument itself, and nothing in its signature says so.
        optional = parameter.default is not parameter.empty or self.function.is_decorated
        if parameter.annotation is parameter.empty:
            call = self.function.call
            owners = [kind for kind in provided if first and getattr(kind, getattr(call, "__name__", ""), None) is call]
            if len(owners) == 1:
                self.needs[name] = owners[0]
            elif name == "self":
                raise ValueError(f"{len(owners)} services have this method: register its class, once, with app.service")
            elif not optional:
                raise ValueError(f"parameter {name!r} has no annotation, so nothing can be injected")
            return
        try:
            kind = self.function.evaluate(parameter.annotation)
        except ValueError:
            if optional:  # its type may be imported only for the type checker
                return
            raise
        members = set(typing.get_args(kind)) - {NoneType}
        if kind not in provided and typing.get_origin(kind) in (typing.Union, UnionType) and len(members) == 1:
            kind = members.pop()
        if kind in given:
            self.given[name] = kind
        elif kind in provided:
            self.needs[name] = kind
        elif not optional:
            hint = nearest(type_name(kind), map(type_name, provided)) or ": register a provider with app.service"
            raise ValueError(f"nothing provides {type_name(kind)} for parameter {name!r}{hint}")

    def __call__(self, services: Instances, given: Mapping[Any, Any], leading: object = None) -> Any:
        if self._payload_alone:
            return self.function.call(leading)
        arguments = {name: services.get(kind) for name, kind in self.needs.items()}
        for name, kind in self.given.items():
            arguments[name] = given[kind]
        if self._is_hidden:  # behind `*args` may stand a handler that takes no payload
            return self.function.call(*([] if leading is None else [leading]), **arguments)
        if self.leading:
            arguments[self.leading] = leading
        if self._positional:
            return self.function.call(*[arguments.pop(n) for n in self._positional if n in arguments], **arguments)
        return self.function.call(**arguments)
