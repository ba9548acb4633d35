"""Options that several commands share."""

import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from onceper.cli.context import F, remember, target_options
from onceper.model.job import State
from onceper.model.payloads import MAX_TEXT, Json
from onceper.schedule import seconds


class _Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, name: str, parse: Callable[[Any], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text.strip().upper())
    if moment.utcoffset() is None:
        raise ValueError("give it a time zone, as in 2026-10-19T08:00Z")
    return moment


def _json(text: str) -> Json:
    if text == "-":
        if len(data := sys.stdin.buffer.read(MAX_TEXT + 1)) > MAX_TEXT:
            raise ValueError(f"payload is over {MAX_TEXT:,} bytes as JSON; the limit is 1 MiB")
        text = data.decode("utf-8-sig")
    return Json(text)


DURATION = _Parsed("duration", seconds)
INSTANT = _Parsed("instant", _instant)
JSON = _Parsed("json", _json)
COUNT = click.IntRange(0, 1_000_000_000)

yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
run_key = click.option("--key", help="With the same key again, nothing is run.")
payloads = click.option("--payload", "payloads", is_flag=True, help="Show payloads too.")


def common(command: F) -> F:
    flag = click.option("--json", is_flag=True, help="Print JSON.", callback=remember, expose_value=False)
    return target_options(flag(command))


def paging(command: F) -> F:
    limit = click.option("--limit", type=COUNT, default=50, show_default=True, help="0 for all.")
    return limit(click.option("--offset", type=COUNT, default=0, help="Pass over this many.")(command))


def filters(command: F) -> F:
    for option in [
        click.option("--key-prefix", metavar="TEXT", help="How the key begins."),
        click.option("--error-class", metavar="CLASS", help="Such as http_500 or timeout."),
        click.option("--origin", help="Where a delivery went, such as https://api.example.com."),
        click.option("--subject", help="Such as a customer's id."),
        click.option("--period", help="Such as 2026-W43, current, previous, or a date inside the period."),
        click.option(
            "--state",
            type=click.Choice([state.value for state in State], case_sensitive=False),
            multiple=True,
            callback=lambda ctx, param, states: states or None,
        ),
        click.option("--name", help="The job's name."),
    ]:
        command = option(command)
    return command
