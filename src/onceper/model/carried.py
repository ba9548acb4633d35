"""The values that a job carries from its enqueueing, to JSON text and back.

Each is stored under its variable's name, in a list. A UUID has the name of its type beside it.
"""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from onceper.errors import InvalidInput
from onceper.model.payloads import Codec, plain_text

MAX_CARRIED_BYTES = 8 << 10


def stored(values: Mapping[str, object]) -> str:
    entries = {name: _entry(name, value) for name, value in values.items()}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":"))
    if (size := len(text.encode())) > MAX_CARRIED_BYTES:
        names = ", ".join(values)
        raise InvalidInput(f"what carry takes from {names} is {size:,} bytes; the limit is {MAX_CARRIED_BYTES:,}")
    return text


def restored(text: str) -> dict[str, Any]:
    return {name: UUID(value) if kind else value for name, (value, *kind) in json.loads(text).items()}


def as_plain_json(text: str) -> str:
    return json.dumps(restored(text), default=str, ensure_ascii=False)


def _entry(name: str, value: object) -> list[object]:
    if isinstance(value, UUID):
        return [str(value), "UUID"]
    with suppress(InvalidInput):
        text = _codec().encode(value)
        if text == plain_text(text):  # So it needs no notes to read back as it was.
            return [json.loads(text)]
    raise InvalidInput(
        f"the context variable {name} holds a {type(value).__name__} that cannot be carried: "
        f"it must be a UUID, or plain JSON values of up to {MAX_CARRIED_BYTES:,} bytes"
    )


@functools.cache
def _codec() -> Codec:
    return Codec(Any)
