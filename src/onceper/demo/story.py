"""The demo from start to end: a tick, two workers, a kill, two replays and the count."""

import importlib.util
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from onceper import App, JobRecord, OnceperError, State
from onceper.demo import shop
from onceper.demo.database import throwaway
from onceper.demo.screen import Screen
from onceper.demo.tally import Tally
from onceper.demo.trouble import Trouble
from onceper.demo.workers import Workers
from onceper.engine.runtime import Runtime
from onceper.testing import Clock, Receiver

APP_FILE = Path(__file__).with_name("digest.py")
STALL_SECONDS = 30  # with no job changing state, after which the count is taken as it stands


class Stopped(Exception):
    """The caller asked for the demo to end early."""


class Demo(NamedTuple):
    database: str  # its address, good until the `with` block ends
    app: App
    tally: Tally


@contextmanager
def run(customers: int, url: str | None, stop: threading.Event, *, with_shop: bool = False) -> Iterator[Demo]:
    """Play the demo and yield what it made. Leaving the block removes every process, file and table.

    `with_shop` then adds other kinds of work, for the dashboard.
    `stop` is polled, so that an interruption never lands between making a thing and arranging its removal.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onceper-demo-")))
        database = stack.enter_context(throwaway(url, folder))
        app_file = Path(shutil.copy(APP_FILE, folder))
        workers = Workers(app_file, database)
        trouble = Trouble(customers, workers.kill)
        receiver = stack.enter_context(Receiver(script=trouble))
        stack.enter_context(closing(workers))
        lines = (f"{customer},{receiver.url}/digests/{customer}\n" for customer in trouble.customers)
        (folder / "customers.csv").write_text("".join(lines))
        app = _imported(app_file)
        stack.callback(app.stop, 0)
        _deploy_last_week(app, database)
        story = _Story(app, workers, trouble, stop, Screen())
        tally = story.play("a temporary PostgreSQL schema" if url else "a temporary SQLite file")
        if with_shop:
            story.screen.say("Adding a week of the shop's other work: webhooks, daily summaries and exports.")
            workers.close()
            stack.enter_context(shop.trading(app, database))
            story.screen.say(f"Search for {shop.WITH_A_GAP} or {shop.PAUSED}, and open the inbox.")
        yield Demo(database, app, tally)


def _imported(file: Path) -> App:
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    app: App = module.app
    return app


def _deploy_last_week(app: App, database: str) -> None:
    """A new schedule owes no tick. This registers it over a week ago, so that the latest Monday's tick is due now."""
    last_week = Clock(app.clock.now() - timedelta(weeks=1, hours=1))
    app.registry.use(Runtime(database, last_week))
    app.start()
    app.stop()
    app.registry.use(Runtime(database))


@dataclass
class _Story:
    app: App
    workers: Workers
    trouble: Trouble
    stop: threading.Event
    screen: Screen

    def play(self, place: str) -> Tally:
        say = self.screen.say
        say(f"One weekly digest per customer, {len(self.trouble.customers):,} in all, whatever goes wrong.", "bold")
        say("The receiver is unreliable and does not dedupe: a second send would count.")
        say()
        first, second = self.workers.start(), self.workers.start()
        say(f"Workers {first} and {second} start on {place}.")
        say("Monday 08:00 has passed, so the week's digests are due.")
        self._deliver()
        ticks = self.app.jobs.list(name="every_customer", state=set(State) - {State.SKIPPED})
        if not ticks:
            raise OnceperError(f"no worker reached the tick in {STALL_SECONDS} s")
        week = str(ticks[-1].period)  # the first, should another Monday 08:00 come while the demo runs
        self._recount(self.app.jobs.list(name="digest", period=week))
        for turn in ("First", "Second"):
            queued = self.app.replay("digest", week)
            say(f"{turn} replay of {week}: {queued:,} queued, as only what failed is retried.")
            self._settle()
        tally = Tally.of(self.trouble, week, self.app.jobs.list(name="digest", period=week))
        self.screen.console.print(tally.table())
        say(tally.verdict, "bold green" if tally.passed else "bold red")
        say(f"The whole app, to copy: {APP_FILE}", "dim")
        return tally

    def _deliver(self) -> None:
        told = False
        with self.screen.progress(len(self.trouble.customers)) as move:

            def show() -> None:
                nonlocal told
                if self.workers.killed and not told:
                    told = True
                    text = f"SIGKILL to worker {self.workers.killed}, in mid-request: accepted, but not yet answered."
                    self.screen.say(text, "bold yellow")
                counts = self.app.jobs.counts("digest")
                move(counts.total() - counts[State.QUEUED] - counts[State.RUNNING])

            self._settle(show)

    def _recount(self, records: Sequence[JobRecord]) -> None:
        say, caused = self.screen.say, self.trouble.caused
        cut = sum(any(entry.outcome == "worker_lost" for entry in record.history) for record in records)
        answers = Counter(entry.outcome for record in records for entry in record.history if entry.what == "lookup")
        say(f"The other worker took over the {cut:,} that the dead one held.")
        say(f"The receiver gave {caused['429']} 429s and {caused['500']} 500s, and answered {caused['late']} too late.")
        say("Where a digest may have arrived, onceper asked the receiver before resending:")
        say(f"  {answers['happened']:,} had arrived and were left alone; {answers['not_happened']:,} were sent again.")

    def _settle(self, show: Callable[[], None] = lambda: None) -> None:
        """Wait until there are jobs and none is waiting or running."""
        before, changed_at = None, time.monotonic()
        while time.monotonic() < changed_at + STALL_SECONDS:
            ended = self.workers.ended()  # read first, since Ctrl-C reaches the workers too
            if self.stop.is_set():
                raise Stopped
            if ended:
                raise OnceperError(ended)
            counts = self.app.jobs.counts()
            show()
            has_begun = counts.total() > counts[State.SKIPPED]
            if has_begun and not counts[State.QUEUED] and not counts[State.RUNNING]:
                return
            if counts != before:
                before, changed_at = counts, time.monotonic()
            time.sleep(0.05)
