"""`onceper status`."""

from collections import Counter, defaultdict

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onceper.cli.context import open_app, target_options
from onceper.redact import printable
from onceper.store.rows import State


@click.command()
@target_options
def status() -> None:
    """Count the jobs by name and state.

    \b
    Example: onceper --database jobs.db status
    """
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for total in open_app().registry.runtime.store.search.totals():
        counts[total.name][total.state] += total.jobs
    table = Table("job", *State, box=None)
    for name, by_state in counts.items():
        table.add_row(Text(printable(name)), *(f"{by_state[state]:,}" for state in State))
    Console().print(table)
