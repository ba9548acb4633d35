"""What the JSON API takes, and the shapes of what it gives."""

import dataclasses
import functools
import json
import operator
from collections import Counter
from types import UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    create_model,
)

from onceper.errors import InvalidInput
from onceper.model.payloads import MAX_DEPTH, Json
from onceper.model.records import JobRecord
from onceper.model.ticks import CatchUp
from onceper.ops.plain import PERSONAL
from onceper.ops.rule_records import Rule

MAX_PAGE = 200

Text = Annotated[str, Field(min_length=1)]  # a script's unset variable must not become a filter that matches all
Length = Annotated[StrictFloat | str, Field(description='Seconds, or text such as "1h30m".')]
Preview = Annotated[StrictBool, Field(description="Count, and change nothing.")]
Payloads = Annotated[bool, Field(description="Include payloads and results.")]


def shape(kind: Any) -> Any:
    """The type of what `plain` makes of a value of this type."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return functools.reduce(operator.or_, map(shape, inner))
    if origin in (list, tuple):
        return list.__class_getitem__(shape(inner[0]))
    if origin in (dict, Counter):
        return dict.__class_getitem__((str, int if origin is Counter else shape(inner[1])))
    return _model(kind) if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields") else kind


@functools.cache
def _model(record: Any) -> type[BaseModel]:
    getters = {name: member.fget for name, member in vars(record).items() if isinstance(member, property)}
    hints = get_type_hints(record) | {name: get_type_hints(getter)["return"] for name, getter in getters.items()}
    fields: dict[str, Any] = {name: (shape(hint), ...) for name, hint in hints.items()}
    for name in PERSONAL:
        if fields.pop(f"{name}_json", None):
            fields[name] = Any, Field(None, description="Only with payloads=true.")
    return create_model("Finding" if record.__name__ == "Problem" else record.__name__, **fields)


def as_json(payload: object) -> Json:
    try:
        return Json(json.dumps(payload))
    except RecursionError:
        raise InvalidInput(f"payload is nested over {MAX_DEPTH} deep") from None


class Given(BaseModel):
    # A mistyped filter that was ignored would widen a bulk change.
    model_config = ConfigDict(extra="forbid")


class Asked(Given):
    payloads: Payloads = False


class Paging(Asked):
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    offset: int = Field(0, ge=0, le=1_000_000)


class JobFilter(Given):
    name: Text | None = None
    origin: Text | None = None
    state: list[Text] | Text | None = None
    period: Text | None = None
    subject: Text | StrictInt | None = None
    error_class: Text | None = None
    key_prefix: Text | None = None


class JobQuery(JobFilter, Paging):
    state: list[Text] | None = None
    subject: Text | None = None


class SubjectQuery(Paging):
    """These choose among its periods."""

    job: Text | None = None
    period: Text | None = Field(None, description="The periods that share a day with this one.")
    not_done: bool = False


class RuleQuery(Paging):
    job: Text | None = None
    state: Text | None = None
    key: Text | None = None
    key_prefix: Text | None = None


class StatusQuery(Given):
    overdue: Text | None = None
    in_doubt: Text | None = None
    late: Text | None = None
    stuck: Text | None = None
    failing: Text | None = None
    no_worker: Text | None = None
    failed: int | None = Field(None, ge=0)
    skipped: int | None = Field(None, ge=1, le=100)
    of: list[str] = Field([], description="A threshold for one name, as in `hook:failed=100`.")


class NextQuery(Given):
    spec: str
    zone: Text | None = None
    after: AwareDatetime | None = None
    count: int = Field(5, ge=1, le=MAX_PAGE)


class NewJob(Given):
    name: str
    key: str | None = Field(None, description="With the same name and key again, nothing is queued.")
    payload: Any = None
    at: AwareDatetime | None = None
    delay: Length | None = None
    subject: str | StrictInt | None = None
    priority: StrictInt | None = None
    expires: Length | None = None
    debounce: str | None = Field(None, description="The job that waits with this label takes the payload and time.")


class NewTime(Given):
    key: Text
    at: AwareDatetime | None = None
    delay: Length | None = None
    seen: Text | None = Field(None, description="From the job's record: move it only if it is still as that showed.")


class Chosen(JobFilter):
    """One job by its whole key, or all that match a filter."""

    key: Text | None = None
    preview: Preview = False
    seen: Text | None = Field(None, description="From a preview or a job's record: change only what that showed.")


class Retrial(Chosen):
    fresh_key: StrictBool = Field(False, description="Use a new idempotency key, if the receiver replays a refusal.")


class Resolution(Chosen):
    happened: StrictBool


class ExtraRun(Given):
    key: Text | None = Field(None, description="With the same key again, nothing is queued.")


class OnePeriod(Given):
    job: str
    period: str = Field(description="Its label, `current`, `previous`, or a date inside it.")


class Replay(OnePeriod):
    subject: str | StrictInt | None = None
    again: str | None = Field(None, description="The label of a deliberate second send, which happens once.")
    preview: Preview = False
    seen: Text | None = Field(None, description="From a preview: refuse to queue more than that counted.")


class Rehearsal(OnePeriod):
    expect: list[str | StrictInt] | None = None
    show: int = Field(0, ge=0, le=MAX_PAGE, description="How many requests to build.")
    reveal: StrictBool = Field(False, description="Show their values too, secrets included.")


class Pausing(Given):
    name: str | None = Field(None, description="Without one, everything.")
    scheduling: StrictBool | None = None
    working: StrictBool | None = None
    subject: str | StrictInt | None = Field(None, description="Only this subject's jobs.")


class Resuming(Pausing):
    origin: str | None = Field(None, description="Only end the rest of this origin.")


class Pruning(Given):
    confirm_keep: StrictBool = Field(False, description="Let a shorter `keep` take effect before its week is over.")
    preview: Preview = False


class RuleEdit(Given):
    """What is left out stays as it is."""

    payload: Any = None
    schedule: str | None = None
    zone: Text | None = None
    catch_up: CatchUp | None = None
    attempts: StrictInt | None = None
    overlap: StrictBool | None = Field(
        None, description="False: skip an occurrence while an earlier one is unfinished."
    )


class NewRule(RuleEdit):
    job: str
    schedule: str
    key: str | None = Field(None, description="With the same job and key again, nothing changes.")


@dataclasses.dataclass
class JobPage:
    items: list[JobRecord]
    next_offset: int | None


@dataclasses.dataclass
class RulePage:
    items: list[Rule]
    next_offset: int | None


@dataclasses.dataclass
class Queued:
    key: str
    created: bool
    warning: str | None = None


@dataclasses.dataclass
class Changed:
    matched: int
    changed: int
    left: Counter[str]  # by reason
    summary: str  # what came of it; of a preview, the question to ask
    seen: str | None = None  # of a preview


@dataclasses.dataclass
class Checked:
    ok: bool
    mistakes: list[str]


@dataclasses.dataclass
class Deleted:
    deleted: int


@dataclasses.dataclass
class Pruned:
    matched: int
    pruned: int


@dataclasses.dataclass
class Migrations:
    pending: list[str]  # as SQL


class Problem(BaseModel):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
