"""Compares the receiver's ledger with the database. `states` maps each job's key to its state."""

import itertools
from collections import defaultdict

from tests.chaos.app import ENQUEUED, KINDS, LONG_RUN, ON_THREADS, ORDERED_SUBJECTS, TIMEOUT, number_of


def name_of(key):
    return key.partition(":")[0]


def frozen_window(ledger, freezes):
    """Duplicates that the guarantees own up to: a send that left on waking, after it had been judged not to happen.

    For a request or an e-mail, the last check and the send are one step of one thread, so a freeze can excuse one
    and no more. A call or a plain job may have been at that point on each of its threads.
    """
    doubled, excused = _doubled(ledger), set()
    for freeze in freezes:
        woke = {key for key, effects in doubled.items() if _held_back(key, effects, freeze)}
        on_threads = {key for key in woke if name_of(key) in ON_THREADS}
        excused |= woke if len(woke - on_threads) == 1 else on_threads
    return excused


def _held_back(key, effects, freeze):
    frozen, again = sorted(effects, key=lambda effect: effect.built)
    was_at_work = frozen.built < freeze.began < frozen.built + (LONG_RUN + 1 if name_of(key) == "plain" else TIMEOUT)
    had_its_time = again.built > frozen.built + 2 * TIMEOUT
    return frozen.pid == freeze.pid and was_at_work and had_its_time and frozen.arrived > freeze.ended


def stalled_receiver(ledger, stalls):
    """Duplicates that they own up to as well: the receiver stood still for all of `settle`, and so acted too late."""
    excused = set()
    for key, effects in _doubled(ledger).items():
        late, again = sorted(effects, key=lambda effect: effect.built)
        stalled_for = sum(max(0, min(ended, late.arrived) - max(began, late.built)) for began, ended in stalls)
        if stalled_for >= TIMEOUT and min(late.arrived, again.built) > late.built + 2 * TIMEOUT:
            excused.add(key)
    return excused


def _doubled(ledger):
    return {key: effects for key, effects in ledger.items() if len(effects) == 2 and name_of(key) != "deduped"}


def out_of_order(ledger):
    arrivals = defaultdict(list)
    for key, effects in ledger.items():
        if name_of(key) == "ordered":
            arrivals[number_of(key) % ORDERED_SUBJECTS].append((effects[0].arrived, key))
    found = set()
    for keys in ([key for _, key in sorted(own)] for own in arrivals.values()):
        found |= {key for key, after in itertools.pairwise(keys) if number_of(key) > number_of(after)}
    return found


def compare(owed, states, ledger, excused=(), dismissed=()):
    """The keys that break each promise. `owed` are those that must have a row, whatever the database says."""
    pruned = {key for key in ledger.keys() - states.keys() if name_of(key) in ENQUEUED}
    pruned |= {key for key in set(dismissed) - states.keys() if name_of(key) in ENQUEUED}
    ticks = {key for key in states if name_of(key) == "tick"}
    deliveries = {key for key in states if name_of(key) in KINDS}
    # A cron's run has one attempt, and its tick may be missed.
    must_be_done = deliveries - set(dismissed)
    found = {
        "duplicated": {key for key, effects in ledger.items() if len(effects) > 1} - set(excused),
        "lost": owed - states.keys() - pruned,
        "done but never received": {key for key in deliveries | ticks if states[key] == "done" and key not in ledger},
        "received but not recorded": {key for key in ledger.keys() - pruned if states.get(key) in (None, "skipped")},
        "stuck": {key for key, state in states.items() if state in ("queued", "running")},
        "unknown": {key for key, state in states.items() if state == "unknown"},
        "given up": {key for key in must_be_done if states[key] in ("failed", "cancelled", "skipped")},
        "out of order": out_of_order(ledger),
    }
    return {promise: sorted(keys) for promise, keys in found.items() if keys}
