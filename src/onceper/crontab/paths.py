"""Commands that work in a terminal, and will not be found where cron starts them."""

import functools
import os
import re
import shutil

from onceper.crontab.names import first_program
from onceper.schedule.errors import quoted

_PLAIN_PATH = re.compile(r"[\w.+/-]+", re.ASCII)  # The shell expands nothing in it.
_BUILT_IN = {"echo", "false", "kill", "printf", "pwd", "true"}  # These are programs too, but the shell has its own.


def not_found(command: str, home: str, path: str) -> str | None:
    """What the command's first program lacks on this host. After a `cd` or the like, that cannot be known."""
    found = first_program(command)
    if not found or found.is_prepared:
        return None
    files = [found.program] if "/" in found.program else []
    if found.script:
        files.append(found.script)
    for file in filter(_PLAIN_PATH.fullmatch, files):
        if not os.path.isabs(file) and not os.path.exists(os.path.join(home, file)):
            return f"{quoted(file)} is not in {quoted(home)}, where commands start: give its full path, or `cd` first"
    is_searched_for = "/" not in found.program and found.program not in _BUILT_IN
    if is_searched_for and (place := _only_on_our_path(found.program, path, os.environ.get("PATH", ""))):
        return f"{quoted(found.program)} is not on the commands' PATH: write {quoted(place)}, or set PATH= above"
    return None


@functools.lru_cache(maxsize=256)
def _only_on_our_path(program: str, theirs: str, ours: str) -> str | None:
    place = shutil.which(program, path=ours)
    return None if not place or shutil.which(program, path=theirs) else place
