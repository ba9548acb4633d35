"""Wording that status, the command and the pages share."""

from collections.abc import Mapping


def plural(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def left_alone(reasons: Mapping[str, int]) -> list[str]:
    return [f"Left {count:,} alone: {reason}." for reason, count in reasons.items() if count]
