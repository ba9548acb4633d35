"""Instants, which the engine and the store keep as seconds since 1970 UTC."""

from datetime import UTC, datetime


def to_datetime(instant: float) -> datetime:
    return datetime.fromtimestamp(instant, UTC)
