"""Options that several commands share, and their way of printing."""

from __future__ import annotations

import click

from pillion.cli import printable
from pillion.errors import UsageError
from pillion.packages.sources import public

LOOPBACK = "127.0.0.1"


def _address(context: click.Context, option: click.Parameter, value: str) -> str:
    if not value.strip():  # as from an unset variable; it would mean every address
        raise UsageError("--host is empty. Name an address, or leave it out for loopback.")
    return value


python = click.option(
    "--python",
    metavar="PYTHON",
    help="Run it in this interpreter, virtual environment or version of Python.",
)
allow = click.option(
    "--allow", multiple=True, metavar="TOOL", help="Let this tool run without approval."
)
local = click.option("-l", "--local", is_flag=True, help="For the project in this directory.")
port = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one."
)
host = click.option(
    "--host",
    default=LOOPBACK,
    metavar="ADDRESS",
    callback=_address,
    help="The address to bind. By default, loopback.",
)
allow_hosts = click.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="NAME",
    help="Answer to this host name too, as behind a proxy.",
)


def show(line: str) -> None:
    click.echo(printable(public(line)))
