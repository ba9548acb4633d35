"""A cron lock in Redis, for replicas that share no database."""

import inspect
from collections.abc import Awaitable
from datetime import datetime
from typing import Any

from onceper.model import keys
from onceper.schedule import Duration, seconds
from onceper.support.extras import needs

# Clients send a command again when its answer is lost, so the winner is known by its token and not by the reply to SET.
_CLAIM = """
redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2])
return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0
"""


class RedisCronLock:
    """`redis` is a URL, or a redis-py client, plain or async. Apps that share a Redis each need their own `prefix`.

    A claim is remembered for `expiry`, which must outlast how late any replica can reach a tick.
    """

    def __init__(self, redis: Any, *, prefix: str = "onceper:", expiry: Duration = "24h") -> None:
        if isinstance(redis, str):
            with needs("redis", "RedisCronLock"):
                from redis import Redis
            redis = Redis.from_url(redis, socket_timeout=2, socket_connect_timeout=2)
        self._redis = redis
        self._prefix = prefix
        self._expiry = max(1, round(1000 * seconds(expiry, "expiry")))

    def claim(self, name: str, tick: datetime) -> bool | Awaitable[bool]:
        key = f"{self._prefix}{name}:{keys.instant(tick.timestamp())}"
        answer = self._redis.eval(_CLAIM, 1, key, keys.unique(), self._expiry)
        return _awaited(answer) if inspect.isawaitable(answer) else bool(answer)


async def _awaited(answer: Awaitable[int]) -> bool:
    return bool(await answer)
