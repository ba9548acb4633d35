"""Who a request is from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Access:
    name: str = "dashboard"  # recorded on the jobs that it changes
    read_only: bool = False
