"""What the pages browse: totals, searches for jobs, a rule's recent jobs, and activity by the minute."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from onceper.engine.repairs import Repair
from onceper.errors import InvalidInput
from onceper.model import keys
from onceper.model.job import State, Total
from onceper.model.records import JobRecord, record
from onceper.ops.inbox import only_its_line
from onceper.ops.jobs import Where, to_filter
from onceper.ops.periods import days_of, overlap
from onceper.ops.rule_records import Rule, described
from onceper.ops.selection import Selection
from onceper.ops.subjects import has_subject
from onceper.registry import Registry
from onceper.schedule import Period
from onceper.store.search import Filter
from onceper.support.redact import storable

# `q` is how a key begins, with or without its name. `line` leaves out what the inbox shows in other lines.
SEARCH_FIELDS = ("q", "name", "state", "period", "error_class", "subject", "origin", "line")

MOST_COLONS = 4  # in a subject, for which a search still tries how its key would spell it

_REPAIRABLE = (State.QUEUED, State.RUNNING, State.FAILED, State.UNKNOWN)


@dataclass(frozen=True)
class Found:
    jobs: list[JobRecord]
    counts: Counter[str] | None  # by state, whichever state was asked for; None if the totals cannot tell
    states: set[str]  # each of `_REPAIRABLE` that a match is in, on any page


def totals(registry: Registry) -> list[Total]:
    """A page reads them once, and passes them to the functions that need them."""
    return registry.runtime.store.search.totals()


def search(registry: Registry, fields: Mapping[str, str], totals: Sequence[Total], limit: int, offset: int) -> Found:
    store, where = registry.runtime.store, _filter(registry, fields, totals, tuple(State))
    jobs = [registry.record(row) for row in store.search.rows(where, limit, offset)]
    if not where.fits_totals:
        states: set[str] = {job.state for job in jobs}
        if offset or len(jobs) == limit:
            unseen = [state for state in _REPAIRABLE if state in where.states and state not in states]
            states.update(state for state in unseen if store.search.keys(replace(where, states=(state,)), 1))
        return Found(jobs, None, states)
    in_any_state, counts = replace(where, states=tuple(State)), Counter[str]()
    for total in totals:
        if in_any_state.admits(total) and where.name in (None, total.name):
            counts[total.state] += total.jobs
    return Found(jobs, counts, {state for state in where.states if counts[state]})


def search_keys(registry: Registry, text: str, totals: Sequence[Total], limit: int) -> list[JobRecord]:
    where = _filter(registry, {"q": text}, totals, tuple(State))
    return [registry.record(row) for row in registry.runtime.store.search.rows(where, limit)]


def select_searched(
    registry: Registry, repair: Repair, fields: Mapping[str, str], totals: Sequence[Total]
) -> Selection:
    return Selection.matching(registry.runtime, repair, _filter(registry, fields, totals, repair.states))


def select_keys(registry: Registry, repair: Repair, keys: Sequence[str]) -> Selection:
    return Selection.of_keys(registry.runtime, repair, [storable(key) for key in keys])


def _filter(
    registry: Registry, fields: Mapping[str, str], totals: Sequence[Total], default_states: tuple[State, ...]
) -> Filter:
    given: Where = {
        "name": fields.get("name"),
        "state": fields.get("state"),
        "period": fields.get("period"),
        "error_class": fields.get("error_class"),
        "subject": fields.get("subject"),
        "origin": fields.get("origin"),
    }
    where, text = to_filter(registry, given, default_states), storable(fields.get("q", "").strip())
    where = replace(where, other_periods=_periods_inside(where, totals))
    if "line" in fields:
        where = only_its_line(registry.runtime.store, where)
    name, _, rest = text.partition(":")
    if any(total.name == name for total in totals):
        return replace(where, key_prefix=f"{name}:", key_parts=_spellings(rest))
    return replace(where, key_parts=_spellings(text))


def _periods_inside(where: Filter, totals: Sequence[Total]) -> tuple[str, ...]:
    """The shorter periods that share a day with the filter's, unless its job goes by just that kind of period."""
    labels = {total.period for total in totals if total.period and where.name in (None, total.name)}
    if not where.period or (where.name and where.period in labels):
        return ()
    first, last = days_of(where.period)
    sharing = {label: days_of(label) for label in labels if overlap(label, where.period)}
    return tuple(sorted(label for label, (start, end) in sharing.items() if end - start < last - first))


def _spellings(text: str) -> tuple[str, ...]:
    """How a key may go on after its name, if this was typed: as it is, as a rule's id, or with a subject escaped."""
    if not text:
        return ()
    parts = text.split(":", MOST_COLONS)
    escaped = [":".join([keys.escape(":".join(parts[:cut])), *parts[cut:]]) for cut in range(1, len(parts) + 1)]
    as_a_rule = [f"rule:{text}"] if re.fullmatch("[0-9a-f]{6,32}(:.*)?", text) else []
    return tuple(dict.fromkeys([text, *escaped, *as_a_rule]))


@dataclass(frozen=True)
class Meanings:
    """What a text is the whole name of. It may be of several things."""

    key: str | None
    subject: str | None
    period: str | None
    name: str | None
    rules: list[Rule]  # by id or by key


def meanings(registry: Registry, text: str, totals: Sequence[Total]) -> Meanings:
    store, text = registry.runtime.store, storable(text.strip())
    name, _, rest = text.partition(":")
    spelled = [f"{name}:{part}" for part in _spellings(rest)]
    existing = store.jobs.existing(spelled) if spelled else set()
    period = None
    with suppress(InvalidInput):
        period = str(Period.parse(text, "UTC"))
    read = store.database.read
    rules = store.rules.find(read, 1, id=text) or store.rules.find(read, 10, key=text)
    return Meanings(
        key=next((key for key in spelled if key in existing), None),
        subject=text if has_subject(registry, text) else None,
        period=period if period and any(one.period and overlap(one.period, period) for one in totals) else None,
        name=text if any(total.name == text for total in totals) else None,
        rules=described(registry.runtime, read, rules),
    )


def recent_jobs_of_rules(registry: Registry, rules: Sequence[Rule], count: int) -> dict[str | None, list[JobRecord]]:
    """By the rule's id, newest first."""
    prefixes = [keys.of_rule(rule.job, rule.id) for rule in rules]
    found = defaultdict(list)
    for rows in registry.runtime.store.search.newest(prefixes, count).values():
        for row in rows:
            found[row.rule_id].append(record(row))
    return found


def activity(registry: Registry, width: int, count: int) -> dict[float, Counter[str]]:
    """What all workers did in each of the last `count` spans of `width` minutes, by the instant that it starts at."""
    present = int(registry.runtime.now() // 60) // width
    first_minute = (present - count + 1) * width
    sums = [Counter[str]() for _ in range(count)]
    for row in registry.runtime.store.minutes.since(first_minute):
        figures = row._asdict()
        index = (figures.pop("minute") - first_minute) // width
        if index < count:
            sums[index].update(figures)
    return {(first_minute + index * width) * 60: span for index, span in enumerate(sums)}
