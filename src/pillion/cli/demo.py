"""`pillion demo`."""

from __future__ import annotations

import click


@click.command()
@click.option("--model", metavar="MODEL", help="A real model, as provider/id. It needs its key.")
def demo(model: str | None) -> None:
    """Run an agent with Python tools and a guard, then two agents in a room."""
    from pillion.cli.demo_agent import show

    show(model)
