"""Writes a payload, reads it back as a worker would, and stores it only if nothing has changed on the way."""

import itertools
import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from onceper.errors import InvalidInput
from onceper.model.payloads import refusals
from onceper.model.payloads.compare import Difference, differences
from onceper.model.payloads.notes import Notes, clocks_in, in_base64, place, plain_text, split
from onceper.model.payloads.parts import Path, record_of, walk
from onceper.model.payloads.refusals import MAX_DEPTH, TOO_DEEP
from onceper.model.payloads.shapes import ANYTHING, Declaration
from onceper.support.redact import storable

MAX_PAYLOAD_BYTES = 1 << 20
MAX_TEXT = 4 * MAX_PAYLOAD_BYTES  # of JSON as it was given, with its spacing and escapes

# pydantic writes a NaN as null and a secret as asterisks, without a word. Only these signs call for a closer look.
_SUSPICIOUS = re.compile(r"null|NaN|Infinity|\*{10}")


class Json(str):
    """A payload that is JSON text already, as a command or an HTTP request gives it."""


class Codec:
    """Without `exact`, a value becomes whatever JSON pydantic makes of it, and need not read back the same."""

    def __init__(self, annotation: Any, limit: int = MAX_PAYLOAD_BYTES, *, exact: bool = True) -> None:
        import pydantic
        import pydantic_core

        self._limit = limit
        self._exact = exact
        self._type = getattr(annotation, "__name__", str(annotation))
        self._invalid = pydantic.ValidationError
        self._secrets = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
        self._parse = pydantic_core.from_json
        try:
            adapter = pydantic.TypeAdapter(annotation)
            adapter.rebuild()
        except (pydantic.PydanticUserError, NameError):
            raise InvalidInput(
                f"the first parameter is the payload, and a {self._type} cannot be stored as JSON: "
                "use a pydantic model, a dataclass or plain values"
            ) from None
        self._serializer, self._validator = adapter.serializer, adapter.validator
        self._declaration = Declaration(adapter.core_schema)

    @property
    def takes_anything(self) -> bool:
        """Whether the type is left open, so that only JSON's own values can arrive as they were given."""
        return ANYTHING in self._declaration.shapes_at(())

    def encode(self, payload: object) -> str:
        """The text to store. `Json`, or a dict for a model or a dataclass, stands for what it validates as."""
        try:
            if type(payload) is Json:
                return self._encode(self._from_text(payload), validated=True)
            if self._declaration.takes_dict_as_record and isinstance(payload, dict):
                return self._encode(self._from_python(payload), validated=True)
            return self._encode(payload, validated=False)
        except InvalidInput:
            raise
        except RecursionError:
            raise InvalidInput(TOO_DEEP) from None
        except Exception as error:  # pydantic lets through whatever a validator raises, other than a ValueError.
            raise InvalidInput(refusals.unreadable(error, self._type)) from None

    def decode(self, text: str) -> Any:
        notes, text = split(text)
        return self._restored(text, notes) if notes else self._from_json(text)

    def unknown_fields(self, text: str) -> list[str]:
        """The dotted names of the stored fields that this code does not declare, and so would drop or reject."""
        unknown = self._unknown(text)
        return _names(unknown) if unknown else []

    def read(self, text: str) -> tuple[Any, list[str]]:
        """The payload and its unknown fields. They are left out of it, even where the type forbids extras."""
        unknown = self._unknown(text)
        if not unknown:
            return self.decode(text), []
        try:
            return self.decode(text), _names(unknown)
        except InvalidInput:
            notes, text = split(text)
            known = _without(json.loads(text), [path for path, _ in unknown])
            return self._restored(json.dumps(known), notes), _names(unknown)

    def upgrade(self, text: str, steps: Mapping[int, Callable[[Any], Any]], old: int, new: int) -> Any:
        """Read an older version: each step takes one version's JSON value and returns the next version's."""
        from pydantic_core import to_jsonable_python

        notes, text = split(text)
        value = json.loads(text)
        for version in range(old, new):
            value = to_jsonable_python(steps[version](value))
        if notes:
            notes = notes.after_upgrade(json.loads(text), value)  # It is parsed anew, as a step may have altered it.
        return self._restored(json.dumps(value), notes)

    # Writing

    def _encode(self, payload: object, validated: bool) -> str:
        if not self._exact:
            return self._encode_loosely(payload)
        try:
            data, prefix = self._write(payload), ""
        except InvalidInput:
            # Bytes that are not UTF-8 are one reason why the serializer gives up, and it does not always say so.
            if not _holds_bytes(payload):
                raise
            data, prefix = self._write_in_base64(payload)
        text = self._within_limits(data)
        try:
            if "Infinity" in text:  # A model may be set to write it bare. That reads back, but it is not JSON.
                self._check_contents(payload)
            if not prefix and not differences(payload, self._read_back(payload, text, None)):
                return text
            return self._with_notes(payload, text, Notes(bytes_prefix=prefix), validated)
        except InvalidInput:
            self._check_contents(payload)  # A NaN or a secret is the plainer reason, if there is one.
            raise

    def _encode_loosely(self, payload: object) -> str:
        text = self._within_limits(self._write(payload))
        if _SUSPICIOUS.search(text):
            self._check_contents(self._serializer.to_python(payload, round_trip=True))
        self._from_json(text)
        return text

    def _with_notes(self, payload: object, text: str, notes: Notes, validated: bool) -> str:
        """Add one kind of note after another, each only where it is needed, until the payload reads back whole."""
        notes.zones = clocks_in(payload)
        lost = self._lost(payload, text, notes)
        if not notes.bytes_prefix and any(_holds_bytes(one.given) for one in lost):
            data, notes.bytes_prefix = self._write_in_base64(payload)
            text = self._within_limits(data)
            lost = self._lost(payload, text, notes)
        if tuples := [place(one.path) for one in lost if self._is_declared_tuple(one)]:
            notes.tuples = tuples
            lost = self._lost(payload, text, notes)
        # A validator is overruled only if it has had its turn. Otherwise the handler would get what it never checked.
        if repeated := [place(one.path) for one in lost if not one.in_type and (validated or one.validated)]:
            notes.as_written = repeated
            lost = self._lost(payload, text, notes)
        if lost:
            raise InvalidInput(refusals.changed(lost[0], self._declaration))
        stored = notes.around(text)
        self._check_size(len(stored.encode()))
        return stored

    def _lost(self, payload: object, text: str, notes: Notes) -> list[Difference]:
        found = differences(payload, self._read_back(payload, text, notes))
        return [one for one in found if not self._is_declared_conversion(one)]

    def _read_back(self, payload: Any, text: str, notes: Notes | None) -> Any:
        try:
            return self._restored(text, notes)
        except InvalidInput as error:
            record = record_of(payload.__class__)
            if not record or not record.validates:
                raise
            raise InvalidInput(f"{error} (it is validated again when read, so it must pass as it now is)") from None

    def _is_declared_conversion(self, difference: Difference) -> bool:
        """Whether an equal value arrives in the type that the handler asked for, as a str does for a StrEnum."""
        if not difference.in_type_alone:
            return False
        shapes = self._declaration.shapes_at(difference.path)
        if ANYTHING in shapes:
            return False
        given, arrived = type(difference.given), type(difference.arrived)
        declared = {cls for shape in shapes for cls in shape.classes}
        if given not in declared:
            return True
        # It went to another member of a union, unless it is an enum in a model that has `use_enum_values`.
        return issubclass(given, arrived) and arrived not in declared

    def _is_declared_tuple(self, difference: Difference) -> bool:
        """Whether a tuple would arrive as a list where either is allowed, as in a `Sequence`."""
        if type(difference.given) is not tuple or type(difference.arrived) is not list:
            return False
        return ANYTHING not in self._declaration.shapes_at(difference.path)

    def _write(self, payload: object) -> bytes:
        try:
            return self._serializer.to_json(payload, warnings="error", round_trip=True, by_alias=False)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidInput(refusals.unwritable(payload, str(error), self._type)) from None

    def _write_in_base64(self, payload: object) -> tuple[bytes, str]:
        """The JSON, and a prefix that marks its bytes and occurs nowhere else in it."""
        unmarked = self._write(in_base64(payload, ""))
        taken = set(re.findall(r"base64(?:-\d+)?:", unmarked.decode()))
        prefixes = (f"base64-{number}:" if number else "base64:" for number in itertools.count())
        prefix = next(prefix for prefix in prefixes if prefix not in taken)
        return self._write(in_base64(payload, prefix)), prefix

    def _within_limits(self, data: bytes) -> str:
        self._check_size(len(data))
        # Each level takes two brackets, so most payloads are too short to be worth counting them.
        if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            _check_depth(json.loads(data))
        return data.decode()

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise InvalidInput(refusals.too_large(f"{size:,}", self._limit))

    def _check_contents(self, payload: object) -> None:
        for _, part in walk(payload):
            if isinstance(part, float) and not math.isfinite(part):
                raise InvalidInput("payload holds a NaN or an infinity, which JSON cannot carry") from None
            if isinstance(part, self._secrets):
                message = "payload holds a secret, which would be stored as asterisks: read it in the handler"
                raise InvalidInput(message) from None

    # Reading

    def _restored(self, text: str, notes: Notes | None) -> Any:
        if notes is None:
            return self._from_json(text)
        # Validators must see the real bytes, which JSON text cannot hold. The other values are still as JSON spells
        # them, which even a strict model accepts from text but not from Python.
        value = self._from_python(notes.parsed(text), strict=False) if notes.bytes_prefix else self._from_json(text)
        return notes.restore(value, text)

    def _from_text(self, text: Json) -> Any:
        if len(text) > MAX_TEXT:  # parsed, it could take fifty times the room
            raise InvalidInput(refusals.too_large(f"over {MAX_TEXT:,}", self._limit))
        return self._from_json(storable(text))

    def _from_json(self, text: str) -> Any:
        try:
            return self._validator.validate_json(text, by_alias=True, by_name=True)
        except self._invalid as error:
            raise InvalidInput(refusals.invalid(error, self._type)) from None

    def _from_python(self, value: object, strict: bool | None = None) -> Any:
        try:
            return self._validator.validate_python(value, strict=strict, by_alias=True, by_name=True)
        except self._invalid as error:
            raise InvalidInput(refusals.invalid(error, self._type)) from None

    def _unknown(self, text: str) -> list[tuple[Path, str]]:
        if not self._declaration.can_drop:
            return []
        try:
            value = self._parse(plain_text(text))
        except ValueError:
            return []  # Decoding it will say what is wrong.
        return self._declaration.unknown_in(value)


def _holds_bytes(value: object) -> bool:
    return any(isinstance(part, bytes) for _, part in walk(value))


def _check_depth(value: object, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise InvalidInput(TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _names(unknown: list[tuple[Path, str]]) -> list[str]:
    return sorted({name for _, name in unknown})


def _without(value: Any, paths: list[Path]) -> Any:
    for *steps, name in paths:
        holder = value
        for step in steps:
            holder = holder[step]
        del holder[name]
    return value
