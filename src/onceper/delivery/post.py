"""A `Request` from its mark to its outcome, which the job's `on_response` may overrule."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from onceper.delivery.request import Request
from onceper.delivery.response import Response
from onceper.delivery.terms import Terms
from onceper.engine.effects import Effect, Sequel, Underway, is_too_late
from onceper.engine.runtime import Runtime
from onceper.inject.injected import Injected, Instances
from onceper.model.keys import wire_key
from onceper.model.outcome import WITHHELD, Cause, Result
from onceper.model.rests import Address
from onceper.support.redact import located

if TYPE_CHECKING:  # aiohttp is slow to import, and only a worker needs it
    from onceper.delivery.sender import Sender


@dataclasses.dataclass(slots=True)
class Post(Effect):
    request: Request
    terms: Terms

    async def perform(self, attempt: Underway) -> Result | Sequel:
        sender, row, hook = attempt.client(_new_sender), attempt.claimed, self.terms.on_response
        deadline = await attempt.marked(
            Address(self.request.origin, hashlib.sha256(self.request.url.encode()).hexdigest()[:24])
        )
        if isinstance(deadline, Result):
            return deadline
        if is_too_late(attempt, deadline):
            return WITHHELD
        responses: list[Response] = []
        result = await sender.send(
            self.request,
            key=wire_key(row.key, row.version, row.fresh_keys),
            deadline=deadline,
            allowed=self.terms.allowed,
            retry_on=self.terms.retry_on,
            may_start=attempt.is_held,
            take_response=responses.append if hook else None,
        )
        if hook and responses:
            own_deadline = attempt.runtime.clock.monotonic() + (attempt.policy.timeout or 0)
            return _Judging(hook, responses[0], result, self.terms, own_deadline)
        return WITHHELD if result.cause is Cause.UNSTARTED and not attempt.cancelled.reason else result


class _Judging(Sequel):
    """`by_status` is the result that stands unless the hook overrules it."""

    def __init__(self, hook: Injected, response: Response, by_status: Result, terms: Terms, deadline: float) -> None:
        self.deadline = deadline
        self.is_async = hook.function.is_async
        self._hook = hook
        self._response = response
        self._by_status = by_status
        self._terms = terms

    def call(self, services: Instances, given: Mapping[Any, Any]) -> Any:
        return self._hook(services, {**given, Response: self._response}, self._response)

    def returned(self, value: object) -> Result:
        if self._by_status.cause is not Cause.OK:
            return self._by_status
        return self._terms.success(value)._replace(host=self._by_status.host)

    def raised(self, error: BaseException, said: Result | None) -> Result:
        """An error's message may quote the reply, so only its type and place are kept."""
        if not said:
            return self._failed(f"on_response raised {located(error)}")
        if said.cause is Cause.ASKED_TO_RETRY and said.after is None and self._by_status.after is not None:
            said = said._replace(cause=Cause.RETRY, after=self._by_status.after)
        return said._replace(host=self._by_status.host)

    def cut_off(self, result: Result) -> Result:
        return self._failed(f"on_response was cut off: {result.detail}")

    def _failed(self, how: str) -> Result:
        by_status, status = self._by_status, self._response.status
        if by_status.cause is not Cause.OK:
            return by_status._replace(detail=f"{by_status.detail}, and {how}")
        return Result(Cause.UNJUDGED, "on_response", f"the receiver answered {status}, and {how}", host=by_status.host)


def _new_sender(runtime: Runtime) -> "Sender":
    from onceper.delivery.sender import Sender

    return Sender(runtime.clock.monotonic)
