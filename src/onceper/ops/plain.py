"""Records as JSON values, the same for the command and the HTTP API."""

import dataclasses
from datetime import datetime
from typing import Any

from onceper.model.keys import instant


def plain(value: Any, *, payloads: bool = False) -> Any:
    """A record gives its fields and its properties. Payloads may be personal data, so they are left out unasked."""
    if isinstance(value, datetime):
        return instant(value.timestamp())
    if dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value)]
        properties = [name for name, member in vars(type(value)).items() if isinstance(member, property)]
        left_out = {"payload_json"} if payloads else {"payload_json", "payload"}
        value = {name: getattr(value, name) for name in (*fields, *properties) if name not in left_out}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(name): plain(item, payloads=payloads) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, payloads=payloads) for item in value]
    return value
