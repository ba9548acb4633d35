"""Payloads to JSON text and back, checked against the handler's annotation both ways."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from onceper.errors import InvalidInput
from onceper.redact import storable

MAX_PAYLOAD_BYTES = 1 << 20
MAX_TEXT = 4 * MAX_PAYLOAD_BYTES  # of JSON as it was given, with its spacing and escapes
MAX_DEPTH = 100

_TOO_DEEP = f"payload is nested over {MAX_DEPTH} deep, or holds itself"
# pydantic writes a NaN as null and a secret as asterisks, without a word. Only these signs call for a closer look.
_SUSPICIOUS = re.compile(rb"null|NaN|Infinity|\*{10}")


class Json(str):
    """A payload that is JSON text already, as a command or an HTTP request gives it."""


class Codec:
    def __init__(self, annotation: Any, limit: int = MAX_PAYLOAD_BYTES) -> None:
        import pydantic

        self._limit = limit
        self._type = getattr(annotation, "__name__", str(annotation))
        self._invalid = pydantic.ValidationError
        self._secrets = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
        try:
            adapter = pydantic.TypeAdapter(annotation)
            adapter.rebuild()
        except (pydantic.PydanticUserError, NameError):
            raise InvalidInput(
                f"the first parameter is the payload, and a {self._type} cannot be stored as JSON: "
                "use a pydantic model, a dataclass or plain values"
            ) from None
        self._serializer, self._validator = adapter.serializer, adapter.validator

    def encode(self, payload: object) -> str:
        if type(payload) is Json:
            if len(payload) > MAX_TEXT:  # parsed, it could take fifty times the room
                raise self._too_large(f"over {MAX_TEXT:,}")
            payload = self.decode(storable(payload))
        try:
            data = self._serializer.to_json(payload, warnings="error", round_trip=True, by_alias=False)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidInput(self._unwritable(payload, str(error))) from None
        if len(data) > self._limit:
            raise self._too_large(f"{len(data):,}")
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            self._inspect(json.loads(data))
        if _SUSPICIOUS.search(data):
            self._inspect(self._serializer.to_python(payload, round_trip=True))
        text = data.decode()
        self.decode(text)
        return text

    def decode(self, text: str) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=True, by_name=True)
        except self._invalid as error:
            if "recursion limit" in error.errors()[0]["msg"]:
                raise InvalidInput(_TOO_DEEP) from None
            # pydantic's own message quotes the values.
            faults = (": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in error.errors()[:3])
            raise InvalidInput(f"payload is not a valid {self._type}: {'; '.join(faults)}") from None

    def upgrade(self, text: str, steps: Mapping[int, Callable[[Any], Any]], old: int, new: int) -> Any:
        """Read an older version: each step takes one version's JSON value and returns the next version's."""
        from pydantic_core import to_jsonable_python

        value = json.loads(text)
        for version in range(old, new):
            value = to_jsonable_python(steps[version](value))
        return self.decode(json.dumps(value))

    def _too_large(self, size: str) -> InvalidInput:
        limit = f"{self._limit >> 20} MiB" if self._limit >> 20 else f"{self._limit >> 10} KiB"
        return InvalidInput(f"payload is {size} bytes as JSON; the limit is {limit}")

    def _inspect(self, value: object, depth: int = 1) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInput("payload holds a NaN or an infinity, which JSON cannot carry")
        if isinstance(value, self._secrets):
            raise InvalidInput("payload holds a secret, which would be stored as asterisks: read it in the handler")
        if isinstance(value, dict | list | tuple | set | frozenset):
            if depth > MAX_DEPTH:
                raise InvalidInput(_TOO_DEEP)
            for item in value.values() if isinstance(value, dict) else value:
                self._inspect(item, depth + 1)

    def _unwritable(self, payload: object, reason: str) -> str:
        if "surrogate" in reason:
            return "payload holds a lone surrogate, which is not valid Unicode"
        if re.search("circular reference|recursion|depth", reason, re.I):
            return _TOO_DEEP
        if unknown := re.search(r"unknown type: <class '(.+?)'>", reason):
            return f"payload holds a value of type {unknown[1]}, which JSON cannot carry"
        if wrong := re.search(r"Expected `(.+?)`.*?(?:field_name='(\w+)'.*?)?input_type=(\w+)\]", reason, re.S):
            where = f" in {wrong[2]}" if wrong[2] else ""
            return f"payload has the wrong type{where}: expected {wrong[1]}, got {wrong[3]}"
        return f"payload has the wrong type: a {type(payload).__name__} cannot be stored as {self._type}"
