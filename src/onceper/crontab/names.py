"""What a line is called. Names are stored and logged, so they hold the program and none of its arguments."""

import hashlib
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

_PREAMBLES = {"cd", "test", "[", ".", "source", "export", "set", "sleep", "umask", "command"}
_WRAPPERS = {"env", "exec", "nice", "nohup", "time", "chronic"}
_INTERPRETER = re.compile(r"(ba|da|z)?sh|node|perl|ruby|(php|python)[0-9.]*")
_ASSIGNMENT = re.compile(r"\w+=")
_SCRIPT = re.compile(r"[\w$~./][\w$~./-]*\.\w+")
_FIT_FOR_A_NAME = re.compile(r"\w[\w.+-]{0,59}", re.ASCII)


def name_of(schedule: str, text: str, command: str) -> str:
    """The same on every host, wherever the line stands in its file. `text` is the command with its input."""
    digest = hashlib.sha256(f"{schedule}\n{text.rstrip()}".encode(errors="surrogateescape")).hexdigest()
    return f"{_program(command[:2000])}-{digest[:8]}"


def _program(text: str) -> str:
    """The first program that does real work, or the script that an interpreter is given."""
    words = _words(text)
    in_preamble = False  # The words up to the next separator are the arguments of something like `cd`.
    for word in words:
        if word in ("&&", "||", ";"):
            in_preamble = False
        elif word.endswith("$") or "`" in word:  # What follows is inside a substitution, and could be anything.
            break
        elif in_preamble or word == "(" or word in _WRAPPERS or _ASSIGNMENT.match(word):
            continue
        elif word in _PREAMBLES:
            in_preamble = True
        else:
            program = word.rpartition("/")[2].lstrip("$")
            if _INTERPRETER.fullmatch(program):
                argument = next(words, "")
                if _SCRIPT.fullmatch(argument):
                    program = argument.rpartition("/")[2]
            return program if _FIT_FOR_A_NAME.fullmatch(program) else "command"
    return "command"


def _words(text: str) -> Iterator[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):  # An open quote is for the shell to report.
        yield from lexer
