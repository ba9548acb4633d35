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
        names = [name for name, member in vars(type(value)).items() if isinstance(member, property)]
        names = [*(field.name for field in dataclasses.fields(value)), *names]
        value = {
            name: getattr(value, name) for name in names if name != "payload_json" and (payloads or name != "payload")
        }
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(name): plain(item, payloads=payloads) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, payloads=payloads) for item in value]
    return value
