"""The stored replies with which a request that is sent again is answered, so that it is not done twice."""

import json
import secrets
import time
from collections.abc import Sequence

from onceper.errors import InvalidInput, NotFound, Refused
from onceper.registry import Registry
from onceper.support.redact import storable

WAIT_SECONDS = 30  # for the first request, if it is still being handled


def first_reply(registry: Registry, key: str, digest: str) -> str | None:
    """The reply to the first request with this key, whose `digest` must be the same.

    None means that this request is the first. It must then end with `keep_reply` or `allow_repeat`.
    """
    replies, now = registry.runtime.store.replies, registry.runtime.now()
    give_up = time.monotonic() + WAIT_SECONDS
    while not replies.begin(key, digest, now):
        first_digest, reply = replies.get(key) or (digest, None)
        if first_digest != digest:
            raise InvalidInput("this Idempotency-Key was used for another request")
        if reply:
            return reply
        if time.monotonic() > give_up:
            raise Refused("this was sent before and has not been answered, so it may or may not have been done")
        time.sleep(0.05)
    return None


def remember_keys(registry: Registry, keys: Sequence[str]) -> str:
    """Keep some jobs' keys for a day, under a name short enough for an address."""
    name = secrets.token_hex(12)
    registry.runtime.store.replies.begin(f"keys:{name}", json.dumps(list(keys)), registry.runtime.now())
    return name


def remembered_keys(registry: Registry, name: str) -> list[str]:
    if not (found := registry.runtime.store.replies.get(f"keys:{storable(name)}")):
        raise NotFound("that selection is over a day old: select the jobs again")
    keys: list[str] = json.loads(found[0])
    return keys


def keep_reply(registry: Registry, key: str, reply: str) -> None:
    registry.runtime.store.replies.finish(key, reply)


def allow_repeat(registry: Registry, key: str) -> None:
    registry.runtime.store.replies.release(key)
