"""The generators of `@app.around`, for the length of one run."""

from collections.abc import Mapping, Sequence
from typing import Any

from onceper.engine import log
from onceper.inject.injected import Injected
from onceper.inject.services import RunServices, opened
from onceper.model.job import Row
from onceper.support.threads.hosts import Exit, Host


class Arounds:
    """Their own services are made before them and closed after them. The handler's other services lie inside."""

    def __init__(self, functions: Sequence[Injected], services: RunServices, host: Host) -> None:
        self.own_services = 0  # how many of the services to close are theirs
        self._functions = functions
        self._services = services
        self._host = host
        self._exits: list[Exit] = []

    async def enter(self, given: Mapping[Any, Any]) -> None:
        for function in self._functions:
            await self._services.open(function, given)
            self.own_services = self._services.to_close
            _, leave = await opened(function, function(self._services, given), self._host)
            if leave:
                self._exits.append(leave)

    async def leave(self, error: BaseException | None, row: Row) -> None:
        """Each gets the same error, whatever the others did with it. Nothing that they do changes the outcome."""
        while self._exits:
            try:
                await self._exits.pop()(error)
            except BaseException as failure:
                if failure is not error:
                    log.middleware_failed(row, failure)
