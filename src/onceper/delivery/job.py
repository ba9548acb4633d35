"""A delivery's options, and its three steps: build the request, have the row marked, send."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from onceper.definition import Setting
from onceper.delivery.addresses import Allowed
from onceper.delivery.request import Request
from onceper.engine import outcome
from onceper.engine.attempt import UNSTARTED, Attempt, cut_off
from onceper.engine.effects import Conclude, Effect, Sendable
from onceper.engine.policy import Policy
from onceper.engine.result import Result, Verdict
from onceper.functions import Mistakes
from onceper.jobs import Job, JobOptions, Owner
from onceper.keys import wire_key

T = TypeVar("T")

NOTHING_TO_SEND = Result(Verdict.OK, outcome.NOTHING_TO_SEND)
WITHHELD = Result(Verdict.RETRY, outcome.WITHHELD, "nothing was sent: the database or the event loop was too slow")


class DeliveryOptions(JobOptions, total=False):
    retry_on: Iterable[int]
    allow_private: bool | str | Iterable[str]


class Delivery(Job[T]):
    noun = "delivery"
    option_names = DeliveryOptions.__optional_keys__

    def __init__(self, owner: Owner, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        super().__init__(owner, function, {"timeout": owner.defaults.get("timeout") or "30s", **options})

    def policy(self, setting: Setting, mistakes: Mistakes) -> Policy:
        if self.options["timeout"] is None:
            mistakes.add("a delivery needs a timeout, after which a silent receiver puts it in doubt")
        return dataclasses.replace(super().policy(setting, mistakes), delivers=True)

    def conclusion(self, setting: Setting, policy: Policy, mistakes: Mistakes) -> Conclude:
        allowed, retry_on = Allowed.parse(False), frozenset[int]()
        with mistakes.caught():
            allowed = Allowed.parse(self.options.get("allow_private", False))
        with mistakes.caught():
            retry_on = _statuses(self.options.get("retry_on", ()))
        if setting.sandboxed:
            allowed = allowed.with_loopback()
        if policy.dedupes_for:
            retry_on |= {409}  # the first request with this key is still being handled

        must_send = self._rules_out_none()

        def conclude(attempt: Attempt, request: object) -> Result | Effect:
            if request is None and must_send:
                raise TypeError("the handler returned None, which its annotation rules out: is a `return` missing?")
            if request is None:
                return NOTHING_TO_SEND
            if not isinstance(request, Request):
                raise TypeError(f"a delivery must return a Request or None, not a {type(request).__name__}")
            if reason := attempt.cancelled.reason:
                return UNSTARTED if reason == outcome.STOPPED else cut_off(reason)
            return _Post(request, allowed, retry_on)

        import onceper.delivery.sender  # noqa: F401  now, since importing it would eat into the first deadline

        return conclude

    def _rules_out_none(self) -> bool:
        try:
            returned = self.function.evaluate(self.function.signature.return_annotation)
        except ValueError:
            return False
        kinds = get_args(returned) if get_origin(returned) in (Union, UnionType) else [returned]
        return all(isinstance(kind, type) and issubclass(kind, Sendable) for kind in kinds)


def _statuses(given: Any) -> frozenset[int]:
    statuses: list[Any] = [given] if isinstance(given, int | str) else list(given)
    if not all(isinstance(status, int) and 300 <= status <= 599 for status in statuses):
        raise ValueError(f"retry_on must list HTTP statuses from 300 to 599, not {given!r}")
    return frozenset(statuses)


@dataclasses.dataclass(slots=True)
class _Post(Effect):
    request: Request
    allowed: Allowed
    retry_on: frozenset[int]

    async def perform(self, attempt: Attempt) -> Result:
        from onceper.delivery.sender import Sender

        place, row = attempt.place, attempt.claimed
        if Sender not in place.senders:
            place.senders[Sender] = Sender(place.runtime.clock.monotonic)
        deadline = await attempt.marked(hashlib.sha256(self.request.url.encode()).hexdigest()[:24])
        if isinstance(deadline, Result):
            return deadline
        if deadline - place.runtime.clock.monotonic() < (attempt.handler.policy.timeout or 0) / 2:
            return WITHHELD  # with so little time, the request would only end in doubt
        result: Result = await place.senders[Sender].send(
            self.request,
            key=wire_key(row.key, row.version),
            deadline=deadline,
            allowed=self.allowed,
            retry_on=self.retry_on,
            may_start=lambda: place.holds(row),
        )
        return WITHHELD if result.verdict is Verdict.UNSTARTED and not attempt.cancelled.reason else result
