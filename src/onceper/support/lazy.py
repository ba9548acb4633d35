"""asyncio, imported at its first use. It would be a fifth of the time that importing onceper takes."""

from typing import TYPE_CHECKING

__all__ = ["asyncio"]


class _Asyncio:
    def __getattr__(self, name: str) -> object:
        import asyncio

        setattr(self, name, value := getattr(asyncio, name))
        return value


if TYPE_CHECKING:
    import asyncio
else:
    asyncio = _Asyncio()
