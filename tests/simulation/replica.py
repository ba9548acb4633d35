"""A real engine whose threads never start, so that the test says what happens next."""

import asyncio
from contextlib import suppress

from onceper.delivery.post import _new_sender
from onceper.delivery.sender import Sender
from onceper.engine.engine import Engine
from onceper.engine.runtime import Runtime
from onceper.errors import DatabaseError
from onceper.store import Store
from onceper.store.database import Database
from onceper.support.threads import EventLoop


@Database.register
class Wire:
    """The way to the database. `fault` is called in place of one chosen round trip, and is given it to make."""

    def __init__(self, database):
        self._database = database
        self._countdown, self._fault, self._only = 0, None, None

    def __getattr__(self, name):
        return getattr(self._database, name)

    def arm(self, fault, only="batch", skip=0):
        self._countdown, self._fault, self._only = skip, fault, only

    def read(self, *arguments, **options):
        return self._trip("read", lambda: self._database.read(*arguments, **options))

    def batch(self, *arguments, **options):
        return self._trip("batch", lambda: self._database.batch(*arguments, **options))

    def _trip(self, kind, make):
        if self._fault and kind == self._only:
            self._countdown -= 1
            if self._countdown < 0:
                fault, self._fault = self._fault, None
                return fault(make)
        return make()


def wired(database, clock):
    runtime = Runtime(None, clock)
    runtime._store = Store(Wire(database))
    return runtime


class Socketless(Sender):
    """The real sender's checks and verdicts, with a function in place of the network."""

    def __init__(self, arrive, clock):
        super().__init__(clock.monotonic)
        self._arrive = arrive

    async def _run(self, exchange, request, key, *, reads_body):
        exchange.leave()
        exchange.status = await self._arrive(exchange.deadline)
        if exchange.status is None:
            raise TimeoutError


class Replica:
    def __init__(self, app, database, arrive):
        self.runtime = wired(database, app.clock)
        self.wire = self.runtime.store.database
        self.loop = asyncio.new_event_loop()
        event_loop = EventLoop()
        event_loop.lend(self.loop)
        self.engine = engine = Engine(app.plan(), self.runtime, app.registry.services, event_loop, None)
        self.worker, self.lease = engine.worker, engine.lease
        self.worker.context.sending.lend(self.loop)
        self.worker.context.clients[_new_sender] = Socketless(arrive, app.clock)
        self.frozen = False
        self.waiting = False  # its worker's thread is inside a round trip
        self.gates = []  # a future for each piece of user's code or request that is under way
        self.lease.take()

    def renew(self):
        with suppress(DatabaseError):
            self.lease.renew()
        self.engine.watchdog.look()
        self.turn()

    def round(self):
        if not self.waiting:
            self.waiting = True
            self.worker.claims.survey_soon()
            with suppress(DatabaseError):
                self.worker._round()
            self.waiting = False
            self.turn()

    def finish(self, most=None):
        """Let what is under way go on to its next stage."""
        self.gates = [gate for gate in self.gates if not gate.done()]
        for gate in self.gates[:most]:
            gate.set_result(None)
        self.turn()

    def turn(self):
        while self.loop._ready:
            self.loop.stop()
            self.loop.run_forever()

    def kill(self):
        self.frozen = True
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self.turn()
        self.loop.close()
