"""Answers an unknown name with the nearest known one."""

from collections.abc import Iterable


def nearest(name: object, known: Iterable[str]) -> str:
    import difflib

    near = difflib.get_close_matches(str(name)[:200], sorted(known), 1)
    return f"; did you mean {near[0]!r}?" if near else ""
