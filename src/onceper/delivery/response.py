"""A receiver's reply, as `on_response` gets it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_BODY_BYTES = 1 << 20


class Headers(Mapping[str, str]):
    """Header values by name, in any case. Those of one name are joined with commas."""

    def __init__(self, fields: Iterable[tuple[str, str]]) -> None:
        self._fields: dict[str, tuple[str, str]] = {}
        for name, value in fields:
            earlier = f"{self[name]}, " if name.lower() in self._fields else ""
            self._fields[name.lower()] = name, earlier + value.strip()

    def __getitem__(self, name: str) -> str:
        return self._fields[name.lower()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass(frozen=True)
class Response:
    """The reply to a `Request`. Its headers are found in any case.

    `body` is what had come by the deadline, up to 1 MiB, and `complete` says whether that is all of it.
    """

    status: int
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)
    complete: bool = True

    def json(self) -> Any:
        return json.loads(self.body)
