"""What a line is called. Names are stored and logged, so they hold the program and none of its arguments."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_PREAMBLES = {"cd", "test", "[", ".", "source", "export", "set", "sleep", "umask", "command"}
_WRAPPERS = {"env", "exec", "nice", "nohup", "time", "chronic"}
_INTERPRETER = re.compile(r"(ba|da|z)?sh|node|perl|ruby|(php|python)[0-9.]*")
_ASSIGNMENT = re.compile(r"\w+=")
_SCRIPT = re.compile(r"[\w$~./][\w$~./-]*\.\w+")
_FIT_FOR_A_NAME = re.compile(r"\w[\w.+-]{0,59}", re.ASCII)


class Program(NamedTuple):
    program: str
    script: str | None  # what an interpreter is given to run
    is_prepared: bool  # Something before it may have changed the folder or the PATH, or may keep it from running.


def name_of(schedule: str, text: str, command: str) -> str:
    """The same on every host, wherever the line stands in its file. `text` is the command with its input."""
    digest = hashlib.sha256(f"{schedule}\n{text.rstrip()}".encode(errors="surrogateescape")).hexdigest()
    return f"{_short_name(command)}-{digest[:8]}"


def _short_name(command: str) -> str:
    found = first_program(command)
    if not found:
        return "command"
    name = _file_name(found.script) if found.script else _file_name(found.program).lstrip("$")
    return name if _FIT_FOR_A_NAME.fullmatch(name) else "command"


def first_program(command: str) -> Program | None:
    """The first program that does real work."""
    words = _words(command[:2000])
    in_preamble = False  # The words up to the next separator are the arguments of something like `cd`.
    is_prepared = False
    for word in words:
        if word in ("&&", "||", ";"):
            in_preamble = False
        elif word.endswith("$") or "`" in word:  # What follows is inside a substitution, and could be anything.
            break
        elif in_preamble or word == "(" or word in _WRAPPERS:
            continue
        elif _ASSIGNMENT.match(word):
            is_prepared |= word.startswith("PATH=")
        elif word in _PREAMBLES:
            in_preamble = True
            is_prepared |= word not in ("sleep", "umask")
        else:
            argument = next(words, "") if _INTERPRETER.fullmatch(_file_name(word).lstrip("$")) else ""
            return Program(word, argument if _SCRIPT.fullmatch(argument) else None, is_prepared)
    return None


def _file_name(word: str) -> str:
    return word.rpartition("/")[2]


def _words(text: str) -> Iterator[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # An open quote is for the shell to report.
        yield from lexer
