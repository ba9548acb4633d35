"""Reads the URL of a receiver, a proxy or a mail server. No error here repeats it, since it may hold a secret."""

import re
import socket
from ipaddress import IPv6Address
from urllib.parse import SplitResult, urlsplit

from onceper.errors import BadAddress

_BAD_IN_URL = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_HOST_NAME = re.compile(r"(?=.{1,254}\Z)(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:\d+|0x[0-9a-f]+)\.?\Z")


def split(url: object, schemes: tuple[str, str] = ("http", "https"), what: str = "URL") -> SplitResult:
    if not isinstance(url, str):
        raise TypeError(f"the {what} must be text, not {type(url).__name__}")
    url = url.lstrip("\ufeff").strip()
    if _BAD_IN_URL.search(url):
        raise BadAddress(f"the {what} holds a line break or another character that cannot be sent")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadAddress(f"the {what}'s host is malformed") from None
    if parts.scheme not in schemes:
        raise BadAddress(f"the {what} must start with {schemes[0]}:// or {schemes[1]}://")
    return parts


def host_and_port(parts: SplitResult, what: str = "URL") -> tuple[str, int | None]:
    if not parts.hostname:
        raise BadAddress(f"the {what} has no host")
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port == 0:
        raise BadAddress(f"the {what}'s port must be a number from 1 to 65535")
    try:
        name = host_name(parts.hostname)
    except (ValueError, OSError):
        raise BadAddress(f"the {what}'s host is malformed") from None
    return name, port


def of_a_server(url: object, schemes: tuple[str, str], what: str) -> tuple[SplitResult, str, int | None]:
    """A URL that names only a host, with perhaps a login and a port."""
    parts = split(url, schemes, what)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise BadAddress(f"the {what} must end with its host or port: percent-escape a /, ? or # in its password")
    return parts, *host_and_port(parts, what)


def host_name(name: str) -> str:
    """In ASCII, and an IPv6 address in brackets. Raises ValueError or OSError if it is malformed."""
    if ":" in name and "%" not in name:
        IPv6Address(name)
        return f"[{name}]"
    if not name.isascii():
        from yarl import URL  # the standard library's older IDNA turns some names into other people's

        name = URL.build(host=name).raw_host or ""
    if not _HOST_NAME.fullmatch(name):
        raise ValueError
    if _ENDS_IN_NUMBER.search(name):  # 127.1 and 2130706433 are both 127.0.0.1
        return socket.inet_ntoa(socket.inet_aton(name.removesuffix(".")))
    return name
