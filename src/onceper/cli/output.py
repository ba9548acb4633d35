"""What a command prints. Stored text passes through `printable`, and never through rich's markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from onceper.cli.context import Failure, given
from onceper.ops.door import Enqueued
from onceper.ops.plain import plain
from onceper.support.redact import printable

_COLOURS = {"done": "green", "failed": "red", "unknown": "magenta", "broken": "red", "running": "cyan"}


def report(value: Any, show: Callable[[], object], *, payloads: bool = False, ok: bool = True) -> None:
    """End a command: the value with --json, else what `show` prints."""
    if given("json"):
        click.echo(json.dumps(plain(value, payloads=payloads), indent=2))
    else:
        show()
    if not ok:
        raise click.exceptions.Exit(1)


def cell(value: object, style: str = "") -> Text:
    if value is None or value == "":
        text = "-"
    elif isinstance(value, datetime):
        text = value.isoformat(timespec="seconds").replace("+00:00", "Z")
    else:
        text = f"{value:,}" if type(value) is int else str(value)
    return Text(printable(text), style or _COLOURS.get(text, ""))


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def say_queued(job: Enqueued) -> None:
    say(f"Queued {job.key}" if job.created else f"{job.key} exists: queued nothing")


def table(headers: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Each row is one line, so that a key can be copied whole. Only a table with no headers wraps, on a terminal."""
    columns = [Column(header, overflow="fold") for header in headers or ("", "")]
    drawn = Table(*columns, box=None, pad_edge=False, show_header=bool(headers))
    for row in rows:
        drawn.add_row(*map(cell, row))
    console = Console(width=None if sys.stdout.isatty() and not headers else 100_000)
    with console.capture() as captured:
        console.print(drawn)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())


def facts(**values: object) -> None:
    table(None, [(name.replace("_", " "), value) for name, value in values.items() if value is not None])


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    click.echo(f"{printable(question)} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        click.echo(err=True)
        raise Failure("nothing was changed: answer y, or pass --yes", 1)


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:  # In older versions of rich, even a disabled bar prints an empty line.
        yield lambda count: None
        return
    columns = TextColumn(what), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(what, total=total)
        yield lambda count: bar.advance(task, count)
