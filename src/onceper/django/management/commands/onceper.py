"""`manage.py onceper ...`: the `onceper` command, on the project's app."""

import argparse
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import connections

from onceper.cli import main
from onceper.django.project import app
from onceper.support.internals import django_stream


class Command(BaseCommand):
    help = "Runs any onceper command on the project's jobs."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """From a shell. manage.py has already acted on its own two options."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        connections.close_all()  # the command may fork
        _run(parser.parse_known_args(argv[2:])[1])

    def print_help(self, prog_name: str, subcommand: str) -> None:
        _run(["--help"])

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """From `call_command`."""
        runtime = app.registry.runtime
        try:
            with redirect_stdout(django_stream(self.stdout)), redirect_stderr(django_stream(self.stderr)):
                _run(args)
        except SystemExit as end:
            if end.code:
                raise CommandError(f"onceper ended with status {end.code}", returncode=end.code) from None
        finally:
            # The command switches the app to a runtime of its own, and this process goes on after it.
            if (of_the_command := app.registry.runtime) is not runtime:
                of_the_command.close()
                app.registry.use(runtime)


def _run(arguments: Sequence[str]) -> None:
    main(["--app", "onceper.django:app", *arguments], prog_name="manage.py onceper")
