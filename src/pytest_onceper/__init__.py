"""onceper's fixtures. pytest loads this in every run, so it is outside the package and imports it only on use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from onceper import App
    from onceper.testing import Clock, Mailbox, Receiver
    from onceper.testing.clock import Instant


@pytest.fixture
def onceper_clock() -> Clock:
    """A virtual clock, stopped at the present. It is the clock of this test's sandboxes."""
    from onceper.testing import Clock

    return Clock()


@pytest.fixture
def onceper_receiver() -> Iterator[Receiver]:
    """An HTTP server on loopback that counts what it gets. It answers 200, or as `.answer(...)` says."""
    from onceper.testing import Receiver

    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def onceper_mailbox() -> Iterator[Mailbox]:
    """An SMTP server on loopback that keeps what it gets. It answers 250, or as `.answer(...)` says."""
    from onceper.testing import Mailbox

    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def onceper_sandbox(onceper_clock: Clock) -> Iterator[Callable[..., Clock]]:
    """Call it as `onceper.testing.sandbox`. The app is in that sandbox until the test ends."""
    from onceper.testing import sandbox

    with ExitStack() as stack:

        def enter(app: App, at: Instant | None = None, *arguments: Any, **options: Any) -> Clock:
            if at:
                onceper_clock.set(at)
            return stack.enter_context(sandbox(app, onceper_clock, *arguments, **options))

        yield enter
