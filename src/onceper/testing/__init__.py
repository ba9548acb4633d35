"""Test scheduled work without waiting for it."""

from onceper.testing.clock import Clock
from onceper.testing.control import arun, arun_until, await_, run, run_until, sandbox, wait
from onceper.testing.mailbox import Mail, Mailbox
from onceper.testing.receiver import Received, Receiver
from onceper.testing.server import Reply

__all__ = [
    "Clock",
    "Mail",
    "Mailbox",
    "Received",
    "Receiver",
    "Reply",
    "arun",
    "arun_until",
    "await_",
    "run",
    "run_until",
    "sandbox",
    "wait",
]
