"""Reads the address of a database: a file's path, or a URL as libpq or SQLAlchemy would read it."""

import os
import re
from collections.abc import Callable
from typing import Protocol, runtime_checkable
from urllib.parse import quote, unquote

from onceper.errors import DatabaseError
from onceper.support.redact import describe, printable

MEMORY = ":memory:"
MAX_ADDRESS_CHARS = 20_000  # A cloud's token, given as the password, can have thousands.


@runtime_checkable
class EngineUrl(Protocol):
    """SQLAlchemy's `URL`."""

    @property
    def password(self) -> object: ...

    @property
    def database(self) -> str | None: ...

    def set(self, *, database: str) -> "EngineUrl": ...

    def render_as_string(self, hide_password: bool = ...) -> str: ...


Given = str | os.PathLike[str] | EngineUrl  # what a user may name a database by
Address = str | Callable[[], Given]  # A function is asked again for each connection to PostgreSQL.
Options = dict[str, str]  # libpq's

_URL = re.compile(r"(?P<scheme>\w+)(?P<driver>\+\w+)?://(?P<rest>.*)", re.S)
_MISTYPED_URL = re.compile(r"^(postgres\w*|sqlite3?|file)(\+\w+)?:|://|(^|\s)(host|dbname|user|password)\s*=", re.I)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]*))?")
_LOGIN = re.compile(r"(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@")
_MALFORMED = "the PostgreSQL URL is malformed: check its options, and percent-encode its password"
_ONLY_FOR_SQLALCHEMY = {"async_fallback", "prepare_threshold", "prepared_statement_cache_size"}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


def as_text(given: object) -> str:
    if isinstance(given, EngineUrl):
        # Older versions of SQLAlchemy leave a % in a password or a name as it is, which would be read as an escape.
        url, mark, query = given.set(database="").render_as_string(hide_password=True).partition("?")
        url += quote(given.database or "", errors="surrogateescape")
        url = url.replace(":***@", f":{quote(str(given.password), safe='')}@", 1)
        return url + mark + query.replace("+", "%20")  # SQLAlchemy writes a space as +, and libpq would keep that.
    if isinstance(given, str | os.PathLike):
        return os.fsdecode(given)
    raise TypeError(f"database must be a URL, a path or a function that returns one, not {type(given).__name__}")


def read(address: Address) -> str | Options:
    """The path of a SQLite database, or the options for a connection to PostgreSQL."""
    text = (address if isinstance(address, str) else _ask(address)).strip()
    if len(text) > MAX_ADDRESS_CHARS:
        raise DatabaseError(f"the database's address has {len(text):,} characters; the limit is {MAX_ADDRESS_CHARS:,}")
    if not text or re.search("\0|%00|[\ud800-\udc7f\udd00-\udfff]", text):
        raise DatabaseError("the database's address is empty, or holds a NUL or a lone surrogate")
    url = _URL.fullmatch(text)
    if not url:
        # Taken for a file's name, a mistyped URL would give each replica a database of its own.
        if _MISTYPED_URL.search(text):
            raise DatabaseError("the database must be postgresql://user@host/name, sqlite:///path or a file's path")
        return text
    scheme = url["scheme"].lower()
    if scheme in ("sqlite", "sqlite3"):
        return _sqlite_path(url["rest"])
    if scheme in ("postgres", "postgresql"):
        return _postgres_options(url["rest"], names_a_driver=bool(url["driver"]))
    raise DatabaseError(f"{scheme[:50]}:// is not a database that onceper can use: name PostgreSQL or SQLite")


def _ask(function: Callable[[], Given]) -> str:
    try:
        return as_text(function())
    except DatabaseError:
        raise
    except Exception as error:  # As any outage is, this is reported and tried again.
        raise DatabaseError(f"the function that names the database raised {describe(error)}") from error


def _sqlite_path(rest: str) -> str:
    path, _, query = rest.partition("?")
    if path[:1] not in ("", "/") and path != MEMORY:
        raise DatabaseError("a SQLite URL is sqlite:///relative/path or sqlite:////absolute/path")
    path = unquote(path.removeprefix("/"), errors="surrogateescape")
    options = dict(pair.lower().partition("=")[::2] for pair in query.split("&"))
    if path.startswith("file:") and options.get("uri") in ("true", "yes", "on", "y", "t", "1"):
        path = re.sub("^file:(//localhost(?=/)|//(?=/))?", "", path)
        refused: list[str] = [name for name in ("immutable", "nolock", "vfs") if name in options]
        if options.get("mode") in ("ro", "memory"):
            refused.append("mode")
        if path == MEMORY and options.get("cache") == "shared":
            refused.append("cache")
        if refused:
            raise DatabaseError(f"onceper cannot follow the SQLite URL's option {refused[0]}=: name a file to write to")
    return path or MEMORY


def _postgres_options(rest: str, *, names_a_driver: bool) -> Options:
    options: Options = {}
    # With a valid host before the first / or ?, libpq takes no later @ for the end of a password.
    authority = re.split("[/?]", rest, maxsplit=1)[0]
    has_no_login = "@" not in authority and all(map(_HOST.fullmatch, authority.split(",")))
    if not has_no_login and (login := _LOGIN.match(rest)):
        options |= {name: _decoded(value) for name, value in login.groupdict().items() if value}
        rest = rest[login.end() :]
    place, _, query = rest.partition("?")
    # A password's own @ would shift part of it into the fields that messages show.
    if "@" in place:
        raise DatabaseError(_MALFORMED)
    hosts, _, name = place.partition("/")
    options |= _hosts(hosts.split(","))
    if name:
        options["dbname"] = _decoded(name)
    options |= _query_options(query, names_a_driver)
    if any("@" in options.get(field, "") for field in ("port", "dbname")) and "@" in query:
        raise DatabaseError(_MALFORMED)
    if "," in options.get("host", "") + options.get("hostaddr", ""):
        options.setdefault("target_session_attrs", "read-write")  # Otherwise a standby that is listed first is taken.
    return options


def _hosts(items: list[str]) -> Options:
    """`host` and `port`, from items such as `db:5432` and `[::1]`."""
    names, ports = [], []
    for item in items:
        host = _HOST.fullmatch(item)
        if not host:
            raise DatabaseError(_MALFORMED)
        names.append(_decoded(host["ipv6"] or host["name"]))
        ports.append(host["port"] or "")
    return {option: ",".join(values) for option, values in (("host", names), ("port", ports)) if any(values)}


def _query_options(query: str, names_a_driver: bool) -> Options:
    options: Options = {}
    hosts = []
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or not re.fullmatch(r"\w{1,50}", name, re.ASCII):
            raise DatabaseError(_MALFORMED)
        # A + is a space to SQLAlchemy, and itself to libpq. `options` needs spaces, so there it is one if no other is.
        if names_a_driver or (name == "options" and " " not in _decoded(value)):
            value = value.replace("+", " ")
        value = _decoded(value)
        if name == "host":
            hosts.append(value)
        elif name == "ssl":  # It is asyncpg's name for `sslmode`.
            options["sslmode"] = _SSL_MODES.get(value.lower(), value)
        elif name == "requiressl":  # It is libpq's old name for it.
            options["sslmode"] = "require" if value == "1" else "prefer"
        elif name not in _ONLY_FOR_SQLALCHEMY:
            options[name] = value
    # SQLAlchemy lists hosts as `host=one:5432&host=two:5433`.
    if any(re.fullmatch(r"[\w.-]*:[0-9]+", host) for host in hosts):
        options |= _hosts([host.replace("%", "%25") for host in hosts])
    elif hosts:
        options["host"] = ",".join(hosts)
    return options


def _decoded(text: str) -> str:
    if re.search("%(?![0-9A-Fa-f]{2})", text):
        raise DatabaseError(_MALFORMED)
    try:
        decoded = unquote(text, errors="strict")
        decoded.encode()
    except UnicodeError:
        raise DatabaseError(_MALFORMED) from None
    return decoded


def label(options: Options) -> str:
    """Names a PostgreSQL database in messages."""
    port = f":{options['port']}" if "port" in options else ""
    return printable(f"PostgreSQL database {options.get('host', '')}{port}/{options.get('dbname', '')}")
