"""Options that several commands share, and their way of printing."""

from __future__ import annotations

import click

from pillion.cli import printable
from pillion.packages.sources import public

python = click.option(
    "--python",
    metavar="PYTHON",
    help="Run it in this interpreter, virtual environment or version of Python.",
)
allow = click.option(
    "--allow", multiple=True, metavar="TOOL", help="Let this tool run without approval."
)
local = click.option("-l", "--local", is_flag=True, help="For the project in this directory.")


def show(line: str) -> None:
    click.echo(printable(public(line)))
