"""Names the extra that a feature needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from onceper.errors import OnceperError


class MissingExtra(OnceperError, ImportError):
    pass


@contextmanager
def needs(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{feature} needs {error.name}, from the extra {extra!r}: install onceper[{extra}]"
        ) from error
