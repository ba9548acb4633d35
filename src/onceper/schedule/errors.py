"""How a spec is refused."""

from onceper.errors import InvalidInput


class SpecError(InvalidInput):
    """A spec or zone that cannot be used. `reason` is the message without the spec."""

    def __init__(self, reason: str, spec: str | None = None) -> None:
        super().__init__(reason if spec is None else f"bad schedule {quoted(spec)}: {reason}")
        self.reason = reason
        self.spec = spec


def quoted(text: str) -> str:
    """A user's text, made safe and short enough for a message."""
    return repr(text if len(text) <= 100 else text[:100] + "...")
