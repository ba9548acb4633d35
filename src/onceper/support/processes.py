"""Ending processes for certain. Linux allows more of that than other systems do."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def signal_at_parents_death(number: int) -> None:
    """On Linux, have the kernel send this process a signal when the thread that made it ends."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError):  # Some builds of Python have no ctypes.
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def kill_family(leader: int) -> None:
    """Kill a process group. On Linux, also kill its leader's descendants that have left it, and their groups."""
    _signal_group(leader, signal.SIGSTOP)  # so that it starts nothing more while its descendants are looked for
    for group in {leader, *_groups_below(leader)}:
        _signal_group(group, signal.SIGKILL)


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _groups_below(ancestor: int) -> set[int]:
    """The groups that the descendants of a process lead."""
    children: dict[int, list[tuple[int, int]]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # It has ended meanwhile.
            # The command's name, in brackets, may hold anything.
            _, parent, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append((int(folder.name), int(group)))
    groups, parents = set(), [ancestor]
    while parents:
        for pid, its_group in children.pop(parents.pop(), []):
            parents.append(pid)
            if its_group == pid:
                groups.add(pid)
    return groups
