"""The `onceper` command."""

import click

from onceper.cli import demo, run, status
from onceper.cli.context import Group, target_options


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@target_options
@click.version_option(package_name="onceper")
def main() -> None:
    """Scheduled work that happens once.

    \b
    Exit status: 0 all is well; 1 something needs attention or was refused; 2 it could not tell or could not start.
    """


for command in (run.run, status.status, demo.demo):
    main.add_command(command)
