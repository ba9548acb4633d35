"""What the pages browse: totals, searches for jobs, a rule's recent jobs, and activity by the minute."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onceper.engine.repairs import Repair
from onceper.model import keys
from onceper.model.job import State, Total
from onceper.model.records import JobRecord, record
from onceper.ops.jobs import Where, to_filter
from onceper.ops.rule_records import Rule
from onceper.ops.selection import Selection
from onceper.registry import Registry
from onceper.store.search import Filter
from onceper.support.redact import storable

SEARCH_FIELDS = ("q", "name", "state", "period", "error_class")  # `q` is how a key begins, with or without its name


@dataclass(frozen=True)
class Found:
    jobs: list[JobRecord]
    counts: Counter[str] | None  # by state, whichever state was asked for; None for a search by key
    states: set[str]  # those that the matches are known to be in


def totals(registry: Registry) -> list[Total]:
    """A page reads them once, and passes them to the functions that need them."""
    return registry.runtime.store.search.totals()


def search(registry: Registry, fields: Mapping[str, str], totals: Sequence[Total], limit: int, offset: int) -> Found:
    where = _filter(registry, fields, totals, tuple(State))
    rows = registry.runtime.store.search.rows(where, limit, offset)
    jobs = [record(row) for row in rows]
    if "q" in fields:  # the totals know nothing of keys
        return Found(jobs, None, {row.state for row in rows})
    in_any_state, counts = replace(where, states=tuple(State)), Counter[str]()
    for total in totals:
        if in_any_state.admits(total) and where.name in (None, total.name):
            counts[total.state] += total.jobs
    return Found(jobs, counts, {state for state in where.states if counts[state]})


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
    }
    where, text = to_filter(registry, given, default_states), storable(fields.get("q", "").strip())
    name, _, rest = text.partition(":")
    if any(total.name == name for total in totals):
        return replace(where, key_prefix=f"{name}:{rest}")
    return replace(where, key_part=text or None)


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
