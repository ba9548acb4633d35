"""`onceper demo`."""

import click


@click.command()
def demo() -> None:
    """Run the weekly digest."""
