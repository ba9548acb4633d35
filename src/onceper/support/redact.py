"""Makes other people's text safe to store and log."""

import os
import re
import traceback

MAX_ERROR_CHARS = 2000
MAX_STACK_CHARS = 8000

_URL = re.compile(
    r"""
    \b(?P<scheme>[a-z][a-z0-9+.-]{0,30}://)
    (?: [^\s/?#]*@                                  # a user and a password
      | [^\s@:/]*:(?!\d+(?:[/?#\s]|$))[^\s@]*@      # or a password with a / in it, which is not just a port
    )?
    (?P<host>[\w.:\[\]-]*)                          # up to the first character that no host has
    (?P<rest>\S*)
    """,
    re.IGNORECASE | re.VERBOSE,
)
# HTTP clients also quote a path apart from its host, and a URL with a space leaves its query behind.
_BARE_PATH = re.compile(r"""(with url: |URL can't contain control characters\. )(?:/\S*|'[^']*'|"[^"]*")""")
_QUERY = re.compile(r"""[^\s'"?]{0,200}\?[\w.%-]{1,100}=[^\s'"]*""")
_PASSWORD = re.compile(r"(password\s*=\s*)('[^']*'|\S+)", re.I)
_SQL_PASSWORD = re.compile(r"(password\s*=?\s*)'(?:[^']|'')*'", re.I)
_SQL_PROSE = re.compile(r"'([^']*)'|'.*|--[^\n]*|/\*.*?(?:\*/|\Z)|\$(\w*)\$.*?(?:\$\2\$|\Z)|\"[^\"]*://[^\"]*\"", re.S)
_SPLIT_URL = re.compile(r"(://)[^\s/]*\Z")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Cut each URL to its host, and replace the characters that a database would refuse."""
    text = _URL.sub(_host_only, text)
    text = _BARE_PATH.sub(r"\1/...", text)
    text = _QUERY.sub("...", text)
    text = _PASSWORD.sub(r"\1***", text)
    return storable(text)


def redact_sql(text: str) -> str:
    """Only a statement's quoted texts and its comments can hold a secret. The rest is left as it ran."""
    text = _SQL_PASSWORD.sub(r"\1'***'", text)
    return storable(_SQL_PROSE.sub(_redacted_inside, text))


def _redacted_inside(found: re.Match[str]) -> str:
    return f"'{redact(found[1])}'" if found[1] is not None else redact(found[0])


def shortened(text: str, limit: int) -> str:
    """The start of a text, for `redact`. A URL that the cut splits is dropped, as half a password looks like a port."""
    return text if len(text) <= limit else _SPLIT_URL.sub(r"\1", text[:limit]) + "..."


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def _host_only(url: re.Match[str]) -> str:
    rest = url["rest"]
    closing_punctuation = rest[len(rest.rstrip("'\">),.;")) :]
    return url["scheme"] + url["host"] + closing_punctuation


def describe(error: BaseException) -> str:
    """An exception as one short, safe text."""
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be printed)"
    text = f"{type(error).__name__}: {message}" if message else type(error).__name__
    return redact(shortened(text, 2 * MAX_ERROR_CHARS))[:MAX_ERROR_CHARS]


def stack_of(error: BaseException) -> str:
    """The end of an exception's traceback, with its chain, as a safe text."""
    parts = (redact(shortened(part, MAX_ERROR_CHARS)) for part in traceback.format_exception(error))
    return "".join(parts)[-MAX_STACK_CHARS:]


def located(error: BaseException) -> str:
    """An exception's type and the place that raised it, for when its message may hold a body or a secret."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}" if trace else ""
    return storable(type(error).__name__ + place)


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that a terminal would obey or that would reorder a line, except those in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)
