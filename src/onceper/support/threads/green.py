"""Libraries that turn threads into greenlets.

asyncio knows one running loop for each real thread. Under such a library our two loops would share that thread with
each other and with every request, and Django would take each view for async code.
"""

import sys


def green_threads() -> str | None:
    """The name of the library that has patched this process's threads, if one has."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return None
