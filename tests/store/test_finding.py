"""What both databases must do alike when they find jobs, and when they prune them."""

import itertools

import pytest

from onceper.model.job import Lane, NewJob
from onceper.store.jobs import NewJobs
from onceper.store.periods import PeriodRef
from onceper.store.pruning import ExpiryGroup
from onceper.store.search import Filter

GRID = itertools.product(["bill", "bill_more"], ["ada", "bo"], ["2026-10", "2026-11"], ["queued", "done", "failed"])
JOBS = [
    NewJob(f"{name}:{subject}:{period}:{state}", Lane(name), "subject", 0, at, subject=subject, period=period)._replace(
        state=state, finished_at=None if state == "queued" else at, error_class="http_500" * (state == "failed") or None
    )
    for at, (name, subject, period, state) in enumerate(GRID)
]


@pytest.fixture(autouse=True)
def jobs(store):
    store.jobs.add(NewJobs.of(JOBS))


def test_each_combination_of_filters_finds_exactly_its_jobs_newest_first(store):
    choices = [("name", "bill"), ("subject", "bo"), ("period", "2026-11"), ("error_class", "http_500")]
    choices += [("key_prefix", "bill:a"), ("states", ("queued", "failed"))]

    def matches(job, field, value):
        special = {
            "name": job.lane.name == value,
            "key_prefix": job.key.startswith(value),
            "states": job.state in value,
        }
        return special[field] if field in special else getattr(job, field) == value

    for count in range(4):
        for chosen in itertools.combinations(choices, count):
            expected = [job.key for job in reversed(JOBS) if all(matches(job, *choice) for choice in chosen)]
            assert store.search.keys(Filter(**dict(chosen))) == expected, chosen
            assert store.search.keys(Filter(**dict(chosen)), 2, 1) == expected[1:3], chosen


def test_pruning_takes_only_its_groups_old_jobs_and_leaves_a_seal_and_their_count(store):
    group = ExpiryGroup("bill", "done", "subject", at=8)
    store.pruning.keep_from([("bill:bo:2026-10:done", 9)])
    old = [job.key for job in store.pruning.oldest(group, 10)]
    assert (old, store.pruning.counts([group], 1)) == (["bill:ada:2026-10:done", "bill:ada:2026-11:done"], [(group, 1)])
    assert store.pruning.delete(group, [old[0], "bill:ada:2026-10:failed"], seal=[("2026-10", "")]) == 1
    assert [store.periods.sealed(PeriodRef("bill", period)) for period in ("2026-10", "2026-11")] == [True, False]
    assert [(total.jobs, total.pruned) for total in store.search.totals("bill") if total.pruned] == [(1, 1)]
