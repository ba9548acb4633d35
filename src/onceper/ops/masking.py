"""Hides a delivery's values and keeps its shape. Nobody can tell a secret by its name, so every value goes."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any
from urllib.parse import unquote_plus

from onceper.delivery.request import Request

MASK = "***"

_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_LINK = re.compile(r"""(\b[a-z][a-z0-9+.-]{0,30}://[^\s"'<>]+)""", re.I)
# A login is passed over whole, even if its password holds a slash.
_LINK_PARTS = re.compile(
    r"""(?P<scheme>[^:]+://)(?:[^/?#]*@|[^:/?#]*:(?![0-9]+(?:[/?#]|$)).*@)?
        (?P<place>(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]+)?(?:/[\w./~%+@-]*)?)?(?P<rest>.*)""",
    re.I | re.X,
)
_TAG = re.compile(r"(</?[A-Za-z][\w:.-]*(?=[\s/>])|/?>)")
_FIELD_NAME = re.compile(r"[\w.%\[\]-]+")
_SEVERAL_FIELDS = re.compile(r"[^\s&=]+=[^\s&]*(?:&[^\s&=]+=[^\s&]*)+")


class Mask:
    """`known` are the values that the reader has been told already, such as the subject. They stay."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    def url(self, request: Request) -> str:
        """Any part of the path may be a token, as in chat services' webhooks."""
        scheme, _, target = request.url.partition(request.host)
        path, mark, query = target.partition("?")
        parts = [part if not part or part in self._known else MASK for part in path.split("/")]
        return scheme + request.host + "/".join(parts) + mark + self._query(query)

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: value if name.lower() in _PLAIN_HEADERS else self.value(value) for name, value in headers.items()}

    def value(self, value: str) -> str:
        return value if value in self._known else MASK

    def body(self, text: str, content_type: str) -> str:
        kind = content_type.lower()
        try:
            return json.dumps(self._json(json.loads(text)), ensure_ascii=False)
        except (ValueError, RecursionError):
            pass
        if "urlencoded" in kind or _SEVERAL_FIELDS.fullmatch(text):
            return _fields(text, self._text)
        if "xml" in kind or "html" in kind or text.lstrip().startswith("<"):
            return self._markup(text)
        return "\n".join(map(self._text, text.splitlines()))

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._name(name): self._json(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._json(item) for item in value]
        if isinstance(value, str):
            return self._text(value)
        return value if value is None or str(value) in self._known else MASK

    def _name(self, name: str) -> str:
        return _LINK.sub(lambda link: self._link(link[0]), name)

    def _query(self, query: str) -> str:
        return _fields(query, self.value)

    def _markup(self, text: str) -> str:
        shown = []
        for position, part in enumerate(_TAG.split(text)):
            is_tag = position % 2 == 1
            space = " " if part[:1].isspace() else ""
            shown.append(part if is_tag else space + self._text(part.strip()))
        return "".join(shown)

    def _text(self, text: str) -> str:
        if text in self._known:
            return text
        shown = []
        for position, part in enumerate(_LINK.split(text)):
            is_link = position % 2 == 1
            if is_link or part.strip():
                shown.append(self._link(part) if is_link else MASK)
        return " ".join(shown)

    def _link(self, link: str) -> str:
        """Its host and path, by which a reader can tell that it leads to the right place."""
        parts = _LINK_PARTS.fullmatch(link)
        if not parts or not parts["place"]:
            return MASK
        start, rest = parts["scheme"] + parts["place"], parts["rest"]
        if rest.startswith("?"):
            return f"{start}?{self._query(rest[1:])}"
        return start + MASK if rest else start


class NoMask(Mask):
    """For a reader who has asked to see the values."""

    def __init__(self) -> None:
        super().__init__(())

    def url(self, request: Request) -> str:
        return request.url

    def value(self, value: str) -> str:
        return value

    def body(self, text: str, content_type: str) -> str:
        return text


def _fields(text: str, masked: Callable[[str], str]) -> str:
    """A form or a query, with the names of its fields."""
    shown = []
    for field in filter(None, text.split("&")):
        name, _, value = field.partition("=")
        # A token in base64 ends in padding, so it looks like a name with no value.
        is_named = value.strip("=") and _FIELD_NAME.fullmatch(name)
        shown.append(f"{name}={masked(unquote_plus(value))}" if is_named else MASK)
    return "&".join(shown)
