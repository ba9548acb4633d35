"""Compares the receiver's ledger with the database. `states` maps each job's key to its state."""

from tests.chaos.app import KINDS, TIMEOUT


def name_of(key):
    return key.partition(":")[0]


def _sent_twice(ledger):
    return {key: effects for key, effects in ledger.items() if name_of(key) == "looked_up" and len(effects) == 2}


def frozen_window(ledger, freezes):
    """Duplicates that the guarantees own up to: a request that left on waking, after a lookup had said no.

    The last check and the first byte are one step of one thread, so a freeze can excuse one request and no more.
    """
    doubled, excused = _sent_twice(ledger), set()
    for pid, began, ended in freezes:
        woke = [
            key
            for key, (first, second) in doubled.items()
            if second.pid == pid != first.pid
            and second.built < began < second.built + TIMEOUT
            and first.arrived > second.built + 2 * TIMEOUT
            and second.arrived > ended
        ]
        excused.update(woke if len(woke) == 1 else [])
    return excused


def compare(owed, states, ledger, excused=()):
    """The keys that break each promise. `owed` are those that must have a row, whatever the database says."""
    ticks = {key for key in states if name_of(key) == "tick"}
    deliveries = {key for key in states if name_of(key) in KINDS}
    found = {
        "duplicated": {key for key, effects in ledger.items() if len(effects) > 1} - set(excused),
        "lost": owed - states.keys(),
        "done but never received": {key for key in deliveries | ticks if states[key] == "done" and key not in ledger},
        "received but not recorded": {key for key in ledger if states.get(key) in (None, "skipped")},
        "stuck": {key for key, state in states.items() if state in ("queued", "running")},
        "unknown": {key for key, state in states.items() if state == "unknown"},
        # A cron's run has one attempt, and its tick may be missed.
        "given up": {key for key in states.keys() - ticks if states[key] in ("failed", "cancelled", "skipped")},
    }
    return {promise: sorted(keys) for promise, keys in found.items() if keys}
