"""The commands that act on one period of a fan-out."""

import itertools
from pathlib import Path
from typing import TextIO

import click

from onceper.cli import options
from onceper.cli.context import Failure, open_app
from onceper.cli.output import confirm, progress, report, say
from onceper.ops.dry_run import DryRun
from onceper.ops.masking import MASK
from onceper.ops.replay import Replayed, told
from onceper.ops.status import plural
from onceper.support.redact import printable

LISTED = 50  # of the missing and of the extra; --json gives them all


@click.command()
@options.common
@click.argument("job")
@click.argument("period")
@click.argument("subject", required=False)
@click.option("--again", metavar="LABEL", help="Send a second time, on purpose: once for each label.")
@options.yes
def replay(job: str, period: str, subject: str | None, again: str | None, yes: bool) -> None:
    """Queue a period's jobs that are missing or failed. It is safe to repeat.

    PERIOD is a label, `current`, `previous` or a date inside the period.
    Listing the subjects runs your code, so it needs --app.

    \b
    Example: onceper --app jobs:app replay digest 2026-W43 customer-482
    """
    ops = open_app(needs_code=True).ops

    def run(what: str, *, preview: bool, seen: str | None = None) -> Replayed:
        with progress(what) as advance:
            return ops.replay(job, period, subject, again=again, preview=preview, seen=seen, progress=advance)

    must_ask = not yes and (subject is None or again is not None)
    planned = run("counting", preview=True) if must_ask else Replayed()
    if planned.queued:
        second = "" if again is None else ", as a second send to those who already got it"
        period = planned.period  # so that `current` cannot move on while the question waits
        confirm(f"Queue {plural(planned.queued)} of {job} for {period}{second}?", yes)
    try:
        done = run("queueing", preview=False, seen=planned.seen)
    except BaseException as error:
        for note in getattr(error, "__notes__", []):  # one says what becomes of a replay that was cut off
            click.echo(printable(note), err=True)
        raise

    def show() -> None:
        for line in told(done):
            say(line)
        if done.rejects.count:
            say(str(done.rejects), "red")

    report(done, show, ok=not done.rejects.count)


@click.command("dry-run")
@options.common
@click.argument("job")
@click.argument("period")
@click.option("--expect", type=click.File(encoding="utf-8-sig"), help="Who should be listed: one subject a line.")
@click.option("--show", type=click.IntRange(0, 1000), default=0, metavar="N", help="Build and show N deliveries.")
@click.option("--reveal", is_flag=True, help="Show their values too, secrets included.")
@click.option(
    "--eml",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write the e-mails there, unmasked: those of --show, or else all.",
)
def dry_run(job: str, period: str, expect: TextIO | None, show: int, reveal: bool, eml: Path | None) -> None:
    """List a period's subjects without queuing or sending anything.

    PERIOD is a label, `current`, `previous` or a date inside the period.
    It exits 1 if anyone is missing or extra, a zone or schedule is bad, or a request cannot be built.

    \b
    Example: onceper --app jobs:app dry-run digest 2026-W44 --expect customers.txt --show 2
    """
    try:
        wanted = None if expect is None else [subject for line in expect if (subject := line.strip())]
    except UnicodeDecodeError:
        raise Failure("the file of --expect is not UTF-8 text") from None
    ops = open_app(needs_code=True).ops
    with progress("listing") as advance:
        found = ops.dry_run(job, period, expect=wanted, show=show, reveal=reveal, eml=eml, progress=advance)
    report(found, lambda: _show(found, compared=wanted is not None, eml=eml), ok=found.ok)


def _show(found: DryRun, *, compared: bool, eml: Path | None) -> None:
    say(f"{found.job} would get {plural(found.count)} for {found.period}. Nothing was queued or sent.")
    if compared and not (found.missing or found.extra):
        say("The subjects are those expected.", "green")
    for what, subjects in [("missing", found.missing), ("extra", found.extra)]:
        for subject in subjects[:LISTED]:
            say(f"{what}: {subject}", "red")
        if len(subjects) > LISTED:
            say(f"and {len(subjects) - LISTED:,} more {what}: --json lists them all")
    for subject, at in itertools.islice(found.times.items(), LISTED):
        say(f"{subject}: {at:%a %Y-%m-%d %H:%M} {found.zones[subject]}")
    if len(found.times) > LISTED:
        say(f"and {len(found.times) - LISTED:,} more: --json lists them all")
    for subject, why in itertools.islice(found.bad.items(), LISTED):
        say(f"{subject} would fail: {why}", "red")
    if len(found.bad) > LISTED:
        say(f"and {len(found.bad) - LISTED:,} more would fail: --json lists them all")
    if found.rejected:
        say(found.rejected, "red")
    if eml:
        say(f"Wrote {plural(found.written, 'message')} to {eml}.")
    for request in found.requests:
        say()
        if not request.method:
            say(f"{request.subject}: {request.error or 'nothing to send'}", "red" if request.error else "")
            continue
        say(f"{request.method} {request.url}", "bold")
        signature = {"webhook-signature": MASK} if request.signed else {}
        key = {request.key_header: request.idempotency_key} if request.key_header else {}
        for name, value in {**key, **request.headers, **signature}.items():
            say(f"{name}: {value}")
        for what, items in [("recipients", request.recipients), ("attachments", request.attachments)]:
            if items:
                say(f"({what}: {', '.join(items)})")
        for line in (request.body or "").splitlines():
            say(line)
