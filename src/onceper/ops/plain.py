"""Records as JSON values, the same for the command and the HTTP API."""

import dataclasses
import json
from datetime import date, datetime
from typing import Any

from onceper.model.keys import instant

# These may be personal data. A record has each of them also as text, under this name followed by `_json`.
PERSONAL = ("payload", "result", "carried")


def plain(value: Any, *, payloads: bool = False) -> Any:
    """A record gives its fields and its properties. Payloads and results are left out unasked."""
    if isinstance(value, datetime):
        return value.isoformat() if value.utcoffset() else instant(value.timestamp())  # a local time stays local
    if isinstance(value, date):
        return value.isoformat()
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
        properties = [name for name, member in vars(type(value)).items() if isinstance(member, property)]
        texts = {name: getattr(value, f"{name}_json") for name in PERSONAL if f"{name}_json" in fields}
        names = [name for name in (*fields, *properties) if name.removesuffix("_json") not in texts]
        personal = {name: json.loads(text or "null") for name, text in texts.items() if payloads}
        value = {name: getattr(value, name) for name in names} | personal
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(name): plain(item, payloads=payloads) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, payloads=payloads) for item in value]
    return value
