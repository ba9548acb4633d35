"""A delivery's options, and its three steps: build the request, have the row marked, send."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, Union, get_args, get_origin

from onceper.definition import DELIVERY, Setting
from onceper.delivery.addresses import Allowed
from onceper.delivery.email import Email
from onceper.delivery.request import Request
from onceper.engine.effects import Conclude, Effect, Sendable, Underway, is_too_late
from onceper.engine.runtime import Runtime
from onceper.jobs import Job, JobOptions, Owner
from onceper.model.keys import wire_key
from onceper.model.outcome import NOTHING_TO_SEND, UNSTARTED, WITHHELD, Cause, Result, cut_off
from onceper.model.policy import MAIL_TIMEOUT, Policy
from onceper.model.rests import Address
from onceper.support.extras import MissingExtra, needs
from onceper.support.functions import Mistakes

if TYPE_CHECKING:  # aiohttp is slow to import, and only a worker needs it
    from onceper.delivery.sender import Sender

T = TypeVar("T")


class DeliveryOptions(JobOptions, total=False):
    retry_on: Iterable[int]
    allow_private: bool | str | Iterable[str]


class Delivery(Job[T]):
    kind = DELIVERY
    noun = "delivery"

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(owner, function, {"timeout": owner.defaults.get("timeout") or "30s", **options})
        self._has_own_timeout = "timeout" in options or bool(owner.defaults.get("timeout"))

    def policy(self, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Policy:
        if self.options["timeout"] is None:
            mistakes.add("a delivery needs a timeout, after which a silent receiver puts it in doubt")
        mail_timeout = None if self._has_own_timeout else MAIL_TIMEOUT
        return dataclasses.replace(super().policy(options, setting, mistakes), delivers=True, mail_timeout=mail_timeout)

    def conclusion(self, options: Mapping[str, Any], setting: Setting, mistakes: Mistakes) -> Conclude:
        allowed, retry_on = Allowed.parse(False), options.get("retry_on", frozenset())
        with mistakes.caught():
            allowed = Allowed.parse(options.get("allow_private", False))
        if setting.sandboxed:
            allowed = allowed.with_loopback()
        if options.get("dedupes_for"):
            retry_on |= {409}  # the first request with this key is still being handled

        declared = self._declared()
        must_send = all(isinstance(kind, type) and issubclass(kind, Sendable) for kind in declared)

        def conclude(attempt: Underway, request: object) -> Result | Effect:
            if request is None and must_send:
                raise TypeError("the handler returned None, which its annotation rules out: is a `return` missing?")
            if request is None:
                return NOTHING_TO_SEND
            request = sendable(request)
            if reason := attempt.cancelled.reason:
                return UNSTARTED if reason == Cause.STOPPED else cut_off(reason)
            if isinstance(request, Email):
                return _submission()(request, allowed)
            return _Post(request, allowed, retry_on)

        # The clients are imported now, since that would eat into the first deadline.
        import onceper.delivery.sender  # noqa: F401

        if Email in declared:
            try:
                _submission()
            except MissingExtra as error:
                mistakes.add(str(error))

        return conclude

    def _declared(self) -> tuple[Any, ...]:
        """The types that the handler is annotated to return."""
        returned = self.function.returns
        return get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)


def sendable(value: object) -> Request | Email:
    if not isinstance(value, Request | Email):
        raise TypeError(f"a delivery must return a Request, an Email or None, not a {type(value).__name__}")
    return value


def _submission() -> Callable[[Email, Allowed], Effect]:
    with needs("email", "sending an Email"):
        from onceper.delivery.smtp import Submission
    return Submission


@dataclasses.dataclass(slots=True)
class _Post(Effect):
    request: Request
    allowed: Allowed
    retry_on: frozenset[int]

    async def perform(self, attempt: Underway) -> Result:
        sender, row = attempt.client(_new_sender), attempt.claimed
        deadline = await attempt.marked(
            Address(self.request.origin, hashlib.sha256(self.request.url.encode()).hexdigest()[:24])
        )
        if isinstance(deadline, Result):
            return deadline
        if is_too_late(attempt, deadline):
            return WITHHELD
        result = await sender.send(
            self.request,
            key=wire_key(row.key, row.version),
            deadline=deadline,
            allowed=self.allowed,
            retry_on=self.retry_on,
            may_start=attempt.is_held,
        )
        return WITHHELD if result.cause is Cause.UNSTARTED and not attempt.cancelled.reason else result


def _new_sender(runtime: Runtime) -> "Sender":
    from onceper.delivery.sender import Sender

    return Sender(runtime.clock.monotonic)
