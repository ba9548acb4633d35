"""A delivery's options, and the effect that each thing which its handler may return stands for."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from onceper.definition import DELIVERY, Setting
from onceper.delivery.addresses import Allowed
from onceper.delivery.call import Call, Calling
from onceper.delivery.email import Email
from onceper.delivery.post import Post
from onceper.delivery.request import Request
from onceper.delivery.response import Response
from onceper.delivery.terms import Terms
from onceper.engine.effects import Effect, Sendable, Underway
from onceper.engine.handler import Step
from onceper.engine.run import Run
from onceper.inject.injected import Injected
from onceper.jobs import Job, JobOptions, Owner
from onceper.model.outcome import NOTHING_TO_SEND, UNSTARTED, Cause, Result, cut_off
from onceper.model.policy import MAIL_TIMEOUT, Policy
from onceper.support.extras import MissingExtra, needs
from onceper.support.functions import Function, Mistakes

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class DeliveryOptions(JobOptions, total=False):
    retry_on: Iterable[int]
    allow_private: bool | str | Iterable[str]


class Delivery(Job[T]):
    """What `app.delivery` returns: a `Job` that can also have `on_response`."""

    kind = DELIVERY
    noun = "delivery"

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(owner, function, {"timeout": owner.defaults.get("timeout") or "30s", **options})
        self._has_own_timeout = "timeout" in options or bool(owner.defaults.get("timeout"))
        self._response_hooks: list[Function] = []

    def on_response(self, function: F) -> F:
        """Register the function that gets each `Response`. It may raise `Permanent`, `Retry` or `Unknown`."""
        self.owner.begin_change()
        self._response_hooks.append(Function(function))
        vars(self).pop("result_codec", None)
        return function

    def policy(self, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Policy:
        if self.options["timeout"] is None:
            mistakes.add("a delivery needs a timeout, after which a silent receiver puts it in doubt")
        mail_timeout = None if self._has_own_timeout else MAIL_TIMEOUT
        return dataclasses.replace(super().policy(options, setting, mistakes), delivers=True, mail_timeout=mail_timeout)

    def result_type(self) -> Any:
        of_calls = [(*get_args(kind), Any)[0] for kind in self._declared() if _class_of(kind) is Call]
        types = [*of_calls, *(hook.returns for hook in self._response_hooks)]
        return Any if not types or Any in types else functools.reduce(operator.or_, types)

    def concluding(self, work: Step, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Step:
        terms = self._terms(options, setting, mistakes)
        declared = [_class_of(kind) for kind in self._declared()]
        must_send = all(isinstance(kind, type) and issubclass(kind, Sendable) for kind in declared)
        if terms.on_response and set(declared) <= {Email, Call, type(None)}:
            mistakes.add("it has on_response, which would never run, since only a Request gets a Response")

        def conclude(attempt: Underway, value: object) -> Result | Effect:
            if value is None and must_send:
                raise TypeError("the handler returned None, which its annotation rules out: is a `return` missing?")
            if value is None:
                return NOTHING_TO_SEND
            what = sendable(value)
            if reason := attempt.cancelled.reason:
                return UNSTARTED if reason == Cause.STOPPED else cut_off(reason)
            if isinstance(what, Request):
                return Post(what, terms)
            return Calling(what, terms) if isinstance(what, Call) else _submission()(what, terms.allowed)

        # The clients are imported now, since that would eat into the first deadline.
        import onceper.delivery.sender  # noqa: F401

        if Email in declared:
            try:
                _submission()
            except MissingExtra as error:
                mistakes.add(str(error))
        return dataclasses.replace(work, conclude=conclude, sequel=terms.on_response)

    def _terms(self, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Terms:
        allowed, retry_on = Allowed.parse(False), options.get("retry_on", frozenset())
        with mistakes.caught():
            allowed = Allowed.parse(options.get("allow_private", False))
        if setting.sandboxed:
            allowed = allowed.with_loopback()
        if options.get("dedupes_for"):
            retry_on |= {409}  # the first request with this key is still being handled
        codec = self.result_codec if options.get("result") else None
        return Terms(allowed, retry_on, self._response_hook(setting, mistakes), codec)

    def _response_hook(self, setting: Setting, mistakes: Mistakes) -> Injected | None:
        if not self._response_hooks:
            return None
        hook, *others = self._response_hooks
        if others:
            mistakes.add(f"it has on_response twice: {hook.where} and {others[0].where}")
        about = mistakes.about(f"on_response {hook.where}")
        if hook.is_generator:
            about.add("it is a generator, so calling it would run nothing")
        unannotated = [one.name for one in hook.parameters[:1] if one.annotation is one.empty and one.name != "self"]
        return Injected(hook, setting.provided, about, [Response, Run], *unannotated)

    def _declared(self) -> tuple[Any, ...]:
        """The types that the handler is annotated to return."""
        returned = self.function.returns
        return get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)


def sendable(value: object) -> Request | Email | Call[Any]:
    if not isinstance(value, Request | Email | Call):
        raise TypeError(f"a delivery must return a Request, an Email, a Call or None, not a {type(value).__name__}")
    return value


def _class_of(kind: Any) -> Any:
    return get_origin(kind) or kind


def _submission() -> Callable[[Email, Allowed], Effect]:
    with needs("email", "sending an Email"):
        from onceper.delivery.smtp import Submission
    return Submission
