"""RFC 5545 recurrence rules.

python-dateutil is not used: its search only goes forward, starts at DTSTART on every call and cannot be stopped.
"""

from .recurrence import read_recurrence
from .text import is_rule

__all__ = ["is_rule", "read_recurrence"]
