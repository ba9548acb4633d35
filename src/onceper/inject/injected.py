"""A function, and where each of its arguments comes from."""

import typing
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Protocol

from onceper.support.functions import Function, Mistakes
from onceper.support.suggest import nearest


class Instances(Protocol):
    def get(self, kind: Any) -> Any: ...


def type_name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type | typing.NewType) else str(kind)


class Injected:
    """A function and the type that each of its parameters asks for.

    `given` are the types that the caller brings to each call, such as the run. The parameter named by `leading` takes
    a value of the caller's, such as the payload, whatever its type. `untyped` gives a `given` type to parameters that
    declare none, by their names.
    """

    def __init__(
        self,
        function: Function,
        provided: Iterable[Any],
        mistakes: Mistakes,
        given: Sequence[Any] = (),
        leading: str | None = None,
        *,
        untyped: Mapping[str, Any] = {},
    ) -> None:
        self.function = function
        self.leading = leading
        self.needs: dict[str, Any] = {}  # the type of service for each parameter that takes one
        self.given: dict[str, Any] = {}  # the same for the parameters that take one of the `given` types
        self._positional = [p.name for p in function.parameters if p.kind is p.POSITIONAL_ONLY]
        for index, parameter in enumerate(function.parameters):
            if parameter.name in untyped:
                self.given[parameter.name] = untyped[parameter.name]
            elif parameter.name != leading:
                with mistakes.caught():
                    self._plan(parameter, list(provided), given, is_first=index == 0)

        first = next(iter(function.signature.parameters.values()), None)
        leading_kind = first.kind if first and first.name == leading else None
        self._leading_is_star_args = leading_kind is Parameter.VAR_POSITIONAL
        leading_is_positional = leading_kind not in (None, Parameter.KEYWORD_ONLY, Parameter.VAR_POSITIONAL)
        self._takes_only_leading = leading_is_positional and not self.needs and not self.given

    def _plan(self, parameter: Parameter, provided: list[Any], given: Sequence[Any], *, is_first: bool) -> None:
        """Decide where one parameter's argument comes from, or raise ValueError."""
        name = parameter.name
        # A decorator may supply an argument itself, and nothing in its signature says so.
        optional = parameter.default is not parameter.empty or self.function.is_decorated
        if parameter.annotation is parameter.empty:
            owners = self._classes_with_this_method(provided) if is_first else []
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
            if optional:  # Its type may be imported only for the type checker.
                return
            raise
        if kind not in provided:
            kind = _without_none(kind)
        if kind in given:
            self.given[name] = kind
        elif kind in provided:
            self.needs[name] = kind
        elif not optional:
            hint = nearest(type_name(kind), map(type_name, provided)) or ": register a provider with app.service"
            raise ValueError(f"nothing provides {type_name(kind)} for parameter {name!r}{hint}")

    def _classes_with_this_method(self, kinds: list[Any]) -> list[Any]:
        call = self.function.call
        return [kind for kind in kinds if getattr(kind, getattr(call, "__name__", ""), None) is call]

    def __call__(self, services: Instances, given: Mapping[Any, Any], leading: object = None) -> Any:
        if self._takes_only_leading:
            return self.function.call(leading)
        arguments = {name: services.get(kind) for name, kind in self.needs.items()}
        for name, kind in self.given.items():
            arguments[name] = given[kind]
        if self._leading_is_star_args:
            # The handler behind a decorator's `*args` may take no payload, so None is not passed on.
            payload = [] if leading is None else [leading]
            return self.function.call(*payload, **arguments)
        if self.leading:
            arguments[self.leading] = leading
        if self._positional:
            positional = [arguments.pop(name) for name in self._positional if name in arguments]
            return self.function.call(*positional, **arguments)
        return self.function.call(**arguments)


def _without_none(kind: Any) -> Any:
    """`Mailer` for `Mailer | None`. Any other type is returned as it is."""
    members = set(typing.get_args(kind)) - {NoneType}
    is_union = typing.get_origin(kind) in (typing.Union, UnionType)
    return members.pop() if is_union and len(members) == 1 else kind
