"""`onceper crontab`."""

import logging
import os
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

import click

from onceper.cli import logs, options
from onceper.cli.context import Failure, given
from onceper.cli.output import cell, report, say
from onceper.cli.run import work, worker_options
from onceper.crontab import commands, table
from onceper.crontab.table import Line, Table
from onceper.ops.status import plural
from onceper.schedule import format_duration
from onceper.support.redact import redact


def _variables(ctx: click.Context, option: click.Parameter, names: tuple[str, ...]) -> dict[str, str]:
    if missing := [name.partition("=")[0] for name in names if name not in os.environ]:
        raise click.BadParameter(f"it takes the name of a variable that is set, and no value; see {missing[0]!r}")
    return {name: os.environ[name] for name in names}


@click.command()
@options.common
@click.argument("file", type=click.File("rb"))
@click.option("--check", is_flag=True, help="Explain each line and run nothing. It opens no database.")
@click.option("--system", is_flag=True, help="The file has a user column, as /etc/crontab and /etc/cron.d have.")
@click.option("--zone", help="For lines under no CRON_TZ. Default: this process's.")
@click.option("--timeout", "limit", type=options.DURATION, help="End a command that runs longer. Default: never.")
@click.option(
    "--env", "passed", metavar="NAME", multiple=True, callback=_variables, help="Hand this variable on to the commands."
)
@partial(worker_options, stop_flag="--stop-timeout")
def crontab(
    file: IO[bytes],
    check: bool,
    system: bool,
    zone: str | None,
    limit: float | None,
    passed: dict[str, str],
    **worker: Any,
) -> None:
    """Run a crontab's commands, once per tick across all hosts that share the database.

    \b
    Example: onceper --database jobs.db crontab my.crontab --timeout 1h
    """
    if given("app"):
        raise click.UsageError("a crontab runs without an app: name its database with --database")
    if limit is not None and limit <= 0:
        raise click.BadParameter("it must be longer than zero", param_hint="--timeout")
    found = table.read(file.read(table.MAX_FILE_BYTES + 1), system=system, zone=zone)
    name = Path(file.name).name
    if check:
        return _check(found, limit)
    if found.refusals:
        raise Failure("\n".join([f"nothing in {name} was run:", *(f"line {n}: {why}" for n, why in found.refusals)]))
    app = commands.CrontabApp(name, given("database"), zone=zone)
    app.add_lines(found, limit, passed)
    logs.set_up(worker["log_level"], worker["log_format"])
    logger = logging.getLogger("onceper")
    for line in found.lines:
        logger.info("%s line %d is %s: %s", name, line.number, line.name, _meaning(line))
    for number, note in found.notes:
        logger.warning("%s line %d: %s", name, number, note)
    if not app.ops.has_code():
        logger.warning("%s has no line that can run", name)
    app.queue_reboot_lines(worker["only"])  # before the fork of --processes, so that they run once
    return work(lambda: app, **worker)


def _meaning(line: Line) -> str:
    if line.schedule:
        return line.schedule.describe() + ("" if line.when.startswith("@every") else f" ({line.schedule.zone.key})")
    return "Once at each start, on each host" if line.at_start else "Never runs: no date matches, so it is switched off"


def _check(found: Table, limit: float | None) -> None:
    now = datetime.now(UTC)
    lines: list[dict[str, Any]] = [
        {
            "line": line.number,
            "name": line.name,
            "schedule": line.when,
            "description": _meaning(line),
            "next_run_at": line.schedule and line.schedule.next(now),
            "command": redact(line.command),
            "input_lines": line.input.count("\n"),
            "timeout": line.timeout or limit,
        }
        for line in found.lines
    ]
    notes = [{"line": number, "message": text} for number, text in found.notes]
    refusals = [{"line": number, "message": text} for number, text in found.refusals]

    def show() -> None:
        output = []  # each with the number of the file's line that it is about, and a style
        for line in lines:
            number = line["line"]
            output.append((number, f"line {number}: {line['name']}", "bold"))
            output += [(number, f"  {fact}", "") for fact in _facts(line)]
        output += [(number, f"line {number}: note: {text}", "yellow") for number, text in found.notes]
        output += [(number, f"line {number}: refused: {text}", "red") for number, text in found.refusals]
        for _, text, style in sorted(output, key=lambda item: item[0]):
            say(text, style)
        if refusals:
            say(f"{plural(len(refusals), 'line')} refused, so nothing would run.")
        else:
            say(f"{plural(len(lines), 'command')}, none refused.")

    report({"ok": not refusals, "lines": lines, "notes": notes, "refusals": refusals}, show, ok=not refusals)


def _facts(line: dict[str, Any]) -> list[str]:
    facts = [f"{line['schedule']}  {line['description']}", f"runs: {line['command']}"]
    if line["input_lines"]:
        facts.append(f"input: {plural(line['input_lines'], 'line')}")
    if line["timeout"]:
        facts.append(f"timeout: {format_duration(line['timeout'])}")
    if line["next_run_at"]:
        facts.append(f"next: {cell(line['next_run_at'])}")
    return facts
