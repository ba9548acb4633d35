"""The repairs that an operator is offered, with the words in which the command and the pages ask and report."""

from dataclasses import dataclass

from onceper.engine import repairs
from onceper.engine.repairs import Instead, Repair, Repaired
from onceper.ops.selection import Forecast
from onceper.ops.words import left_alone, plural

_INSTEAD: dict[str, str] = {
    Instead.BROUGHT_FORWARD: "Brought {} forward, with no attempt spent.",
    Instead.WAITING: "Queued {} again, for the same time as before.",
    Instead.STOPPING: "Told the worker to stop {}. What has begun may still finish, or end in doubt.",
    Instead.IN_DOUBT: "Stopped trying {}. An earlier try may have had its effect, so that is left in doubt.",
    Instead.MADE_GOOD: "Marked {} as done, since another send has reached the subject.",
}


@dataclass(frozen=True)
class Action:
    """In `question` and `did`, {} stands for the jobs."""

    repair: Repair
    question: str
    did: str
    effect: str  # a page shows it under the question
    warning: str = ""  # the command adds it to the question
    grave: bool = False

    def asked(self, forecast: Forecast) -> str:
        return self.question.format(f"{'up to ' * (not forecast.is_exact)}{plural(forecast.changed)}")

    def told(self, done: Repaired, key: str | None = None) -> list[str]:
        """What came of it, a sentence or two for each outcome. `key` names the job, if there was just that one."""
        as_asked = done.changed - done.instead.total()
        outcomes = {self.did: as_asked} | {_INSTEAD[outcome]: count for outcome, count in done.instead.items()}
        changes = [words.format(key or plural(count)) for words, count in outcomes.items() if count]
        return [*changes, *left_alone(done.left)] or ["No job matches, so nothing was changed."]


_TWICE = "Any that did happen will happen twice."

RETRY = Action(
    repairs.RETRY,
    "Retry {}",
    "Queued {} again.",
    "One that has ended gets a fresh set of attempts. One that awaits a retry is tried now, and spends no attempt.",
)
RETRY_WITH_FRESH_KEY = Action(
    repairs.RETRY_WITH_FRESH_KEY,
    "Retry {} under a new idempotency key",
    "Queued {} again, under a new idempotency key.",
    "The receiver takes each for a new request. One that was ever left in doubt is refused.",
)
RUN_NOW = Action(repairs.RUN_NOW, "Run {} now", _INSTEAD[Instead.BROUGHT_FORWARD], "It no longer waits for its time.")
REPLAY = Action(
    repairs.REPLAY, "Replay {}", "Queued {} again.", "Each gets a fresh set of attempts, and keeps its key."
)
CANCEL = Action(
    repairs.CANCEL,
    "Cancel {}",
    "Cancelled {}.",
    "Waiting jobs do not run, and failed ones are dismissed. A run that is cut off may end in doubt.",
    grave=True,
)
DISMISS = Action(
    repairs.DISMISS,
    "Dismiss {}",
    "Dismissed {}.",
    "They end as cancelled. No retry or replay will send one that was in doubt.",
    grave=True,
)
ASK = Action(
    repairs.ASK,
    "Ask the lookup about {}",
    "The lookup will be asked about {}.",
    "Those that it denies run again.",
    warning="Any that it does not remember will run again.",
)
HAPPENED = Action(
    repairs.HAPPENED, "Mark {} as done", "Marked {} as done.", "Done is final. Any that did not happen never will."
)
NOT_HAPPENED = Action(repairs.NOT_HAPPENED, "Run {} again", "Queued {} again.", _TWICE, warning=_TWICE, grave=True)

BY_NAME = {
    "retry": RETRY,
    "retry_with_fresh_key": RETRY_WITH_FRESH_KEY,
    "run_now": RUN_NOW,
    "replay": REPLAY,
    "cancel": CANCEL,
    "dismiss": DISMISS,
    "ask": ASK,
    "happened": HAPPENED,
    "not_happened": NOT_HAPPENED,
}
