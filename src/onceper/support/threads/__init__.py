"""Crossing between threads and event loops, so that each operation is written once, synchronously."""

from onceper.support.threads.event_loop import EventLoop, running_loop
from onceper.support.threads.pool import in_thread, spawn
from onceper.support.threads.twins import awaited, from_caller, on_caller, twin

__all__ = ["EventLoop", "awaited", "from_caller", "in_thread", "on_caller", "running_loop", "spawn", "twin"]
