"""The `onceper` command."""

import itertools

import click

from onceper.cli import crons, crontab, database, demo, jobs, options, periods, rules, run, status, subjects, web
from onceper.cli.context import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@options.common
@click.version_option(package_name="onceper")
def main() -> None:
    """Scheduled work that happens once.

    \b
    Exit status: 0 all is well; 1 something needs attention or was refused; 2 it could not tell or could not start.
    """


_COMMANDS: list[list[click.Command]] = [
    [run.run, crontab.crontab, status.status, web.web, demo.demo],
    [crons.check, crons.crons, crons.run_now, crons.retire, crons.next_runs],
    [jobs.jobs, jobs.show, jobs.retry, jobs.cancel, jobs.dismiss, jobs.resolve, jobs.ask],
    [jobs.enqueue, jobs.reschedule],
    [subjects.subject, periods.replay, periods.dry_run, rules.rules],
    [database.pause, database.resume, database.migrate, database.prune],
]

for command in itertools.chain.from_iterable(_COMMANDS):
    main.add_command(command)
