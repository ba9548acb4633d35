"""The repairs that an operator is offered, with the words in which the command and the pages ask and report."""

from dataclasses import dataclass

from onceper.engine import repairs
from onceper.engine.repairs import Repair


@dataclass(frozen=True)
class Action:
    """In `question` and `did`, {} stands for the jobs."""

    repair: Repair
    question: str
    did: str
    effect: str  # a page shows it under the question
    warning: str = ""  # the command adds it to the question
    grave: bool = False


_AFRESH = "Each gets a fresh set of attempts, and keeps its key."
_TWICE = "Any that did happen will happen twice."

RETRY = Action(repairs.RETRY, "Retry {}", "Queued {} again.", f"{_AFRESH} A waiting job becomes due now.")
REPLAY = Action(repairs.REPLAY, "Replay {}", "Queued {} again.", _AFRESH)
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
    "replay": REPLAY,
    "cancel": CANCEL,
    "dismiss": DISMISS,
    "ask": ASK,
    "happened": HAPPENED,
    "not_happened": NOT_HAPPENED,
}
