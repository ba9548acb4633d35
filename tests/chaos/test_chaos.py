import pytest

from tests.chaos import judge
from tests.chaos.app import KINDS, ORDERED_SUBJECTS
from tests.chaos.cluster import Freeze
from tests.chaos.network import Effect
from tests.chaos.run import run

ONCE = [Effect(pid=1, built=0, arrived=0)]


@pytest.mark.long
@pytest.mark.parametrize(("kind", "faults"), [("sqlite", 13), ("postgres", 17)])
def test_each_delivery_happens_once_under_every_fault(kind, faults, tmp_path):
    report = run(kind, tmp_path, seed=1, deliveries=600, lengths=(0.3, 1, 3))
    assert report.broken == {}, (tmp_path / "evidence.txt").read_text()
    assert len(report.faults) == faults
    assert report.deliveries.keys() == set(KINDS)
    assert report.deliveries.total() >= 600
    assert report.ticks["done"]
    assert report.resolved[True]


@pytest.mark.long
def test_a_lookup_that_always_says_no_is_caught(tmp_path):
    report = run("sqlite", tmp_path, seed=1, deliveries=600, lengths=(), careless=True)
    assert report.broken.keys() == {"duplicated"}
    assert {judge.name_of(key) for key in report.broken["duplicated"]} == {"looked_up"}


@pytest.mark.parametrize(
    ("state", "effects", "promise"),
    [
        ("done", ONCE * 2, "duplicated"),
        (None, [], "lost"),
        ("done", [], "done but never received"),
        ("queued", [], "stuck"),
        ("running", ONCE, "stuck"),
        ("unknown", ONCE, "unknown"),
        ("failed", [], "given up"),
    ],
)
def test_the_comparison_names_each_broken_promise(state, effects, promise):
    key = "deduped:1"
    states, ledger = {key: state} if state else {}, {key: effects} if effects else {}
    assert judge.compare({key}, states, ledger) == {promise: [key]}


def test_an_effect_without_a_job_is_caught():
    assert judge.compare(set(), {}, {"tick:1": ONCE}) == {"received but not recorded": ["tick:1"]}


def test_an_event_that_overtakes_an_earlier_one_of_its_subject_is_caught():
    first, second = "ordered:order-1", f"ordered:order-{1 + ORDERED_SUBJECTS}"
    ledger = {first: [Effect(pid=1, built=0, arrived=2)], second: [Effect(pid=1, built=0, arrived=1)]}
    assert judge.compare(set(ledger), dict.fromkeys(ledger, "done"), ledger) == {"out of order": [second]}


def test_a_freeze_excuses_only_the_one_request_that_it_held_back():
    resent, woke = Effect(pid=2, built=15, arrived=15), Effect(pid=1, built=9.9, arrived=20.1)
    freezes = [Freeze(pid=1, began=10, ended=20)]
    assert judge.frozen_window({"looked_up:1": [resent, woke]}, freezes) == {"looked_up:1"}
    for ledger in (
        {"looked_up:1": [resent, woke], "looked_up:2": [resent, woke]},
        {"looked_up:1": [resent, woke._replace(built=20.05)]},
        {"looked_up:1": [resent._replace(built=11), woke]},
        {"deduped:1": [resent, woke]},
    ):
        assert not judge.frozen_window(ledger, freezes)


def test_a_stall_excuses_only_a_request_that_it_kept_unread_past_the_lookups_wait():
    late, resent = Effect(pid=1, built=10, arrived=14.7), Effect(pid=2, built=15, arrived=15)
    assert judge.stalled_receiver({"looked_up:1": [late, resent]}, [(10.1, 14.6)]) == {"looked_up:1"}
    for effects, stalls in (
        ([late, resent], []),
        ([late, resent], [(5, 11), (14, 20)]),
        ([late._replace(arrived=13), resent], [(10.1, 12.9)]),
        ([late, resent._replace(built=13)], [(10.1, 14.6)]),
    ):
        assert not judge.stalled_receiver({"looked_up:1": effects}, stalls)
