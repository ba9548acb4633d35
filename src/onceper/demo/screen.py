"""The demo's lines and progress bar, on a terminal or in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_WIDTH = 30


class Screen:
    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False)

    def say(self, text: str = "", style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        """Yields what moves the bar. A log cannot be redrawn, so there it gets a line for each quarter."""
        live = self.console.is_interactive
        columns = TextColumn(" "), BarColumn(_WIDTH), TextColumn("{task.completed:,} of {task.total:,} settled")
        bar = Progress(*columns, console=self.console)
        task, quarter = bar.add_task("", total=total), 0

        def move(count: int) -> None:
            nonlocal quarter
            count = min(count, total)
            bar.update(task, completed=count)
            if not live and 4 * count // total > quarter:
                quarter = 4 * count // total
                self.say(f"  [{'#' * (_WIDTH * count // total):.<{_WIDTH}}] {count:,} of {total:,} settled")

        if live:
            with bar:
                yield move
        else:
            yield move
