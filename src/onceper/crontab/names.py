"""What a line is called. Names are stored and logged, so they hold the program and none of its arguments."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

_PREAMBLES = {"cd", "test", "[", ".", "source", "export", "set", "sleep", "umask", "command"}
_WRAPPERS = {"env", "exec", "nice", "nohup", "time", "chronic"}
_INTERPRETER = re.compile(r"(ba|da|z)?sh|node|perl|ruby|(php|python)[0-9.]*")


def name_of(schedule: str, text: str, command: str) -> str:
    """The same on every host, wherever the line stands in its file. `text` is the command with its input."""
    digest = hashlib.sha256(f"{schedule}\n{text.rstrip()}".encode(errors="surrogateescape")).hexdigest()
    return f"{_program(command[:2000])}-{digest[:8]}"


def _program(text: str) -> str:
    words, starts = _words(text), True
    for word in words:
        if word in ("&&", "||", ";"):
            starts = True
        elif word.endswith("$") or "`" in word:  # what follows is inside a substitution, and could be anything
            break
        elif starts and word != "(" and word not in _WRAPPERS and not re.match(r"\w+=", word):
            if word in _PREAMBLES:
                starts = False
                continue
            program = word.rpartition("/")[2].lstrip("$")
            if _INTERPRETER.fullmatch(program) and re.fullmatch(r"[\w$~./][\w$~./-]*\.\w+", script := next(words, "")):
                program = script.rpartition("/")[2]
            return program if re.fullmatch(r"\w[\w.+-]{0,59}", program, re.ASCII) else "command"
    return "command"


def _words(text: str) -> Iterator[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # an open quote is for the shell to report
        yield from lexer
