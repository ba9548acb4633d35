"""A stand-in for Stripe's API on loopback. It keeps idempotency keys as Stripe documents that it does."""

import json
from collections import deque
from dataclasses import replace

import stripe

from onceper.testing import Receiver, Reply


def _reply(status, /, **body):
    return Reply(status, body=json.dumps(body), headers={"Content-Type": "application/json"})


def _error(status, kind, **more):
    return _reply(status, error={"type": kind, "message": "It concerns hunter2.", **more})


CHARGED = _reply(200, id="pi_1", object="payment_intent", status="succeeded")
DECLINED = _error(402, "card_error", code="card_declined")
CRASHED_AFTER_CHARGING = replace(_error(500, "api_error"), acts=True)
LIMITED = _error(429, "invalid_request_error", code="rate_limit")
KEY_IN_USE = _error(409, "idempotency_error", code="idempotency_key_in_use")


class Stripe(Receiver):
    """The first answer to a key is stored and replayed, a 402 or a 500 too. A 429 or a 409 is not."""

    def __init__(self, *outcomes):
        self.outcomes, self.stored = deque(outcomes), {}
        super().__init__(script=self._charge)
        self.client = stripe.StripeClient("sk_test_hunter2", base_addresses={"api": self.url}, max_network_retries=0)

    def impatient_client(self):
        options = {"max_network_retries": 0, "http_client": stripe.RequestsClient(timeout=0.3)}
        return stripe.StripeClient("sk_test_hunter2", base_addresses={"api": self.url}, **options)

    def _charge(self, request):
        if request.key in self.stored:
            body, reply = self.stored[request.key]
            return replace(reply, acts=False, hold=None) if body == request.body else _error(400, "idempotency_error")
        reply = self.outcomes.popleft() if self.outcomes else CHARGED
        if reply.status not in (409, 429):
            self.stored[request.key] = request.body, reply
        return reply
