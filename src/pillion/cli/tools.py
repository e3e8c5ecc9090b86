"""`pillion tools` and `pillion call`: an extension's or a daemon's tools, from a shell."""

from __future__ import annotations

import json
import sys

import click

from pillion.cli import options, say
from pillion.cli.daemons import is_daemon, mounting
from pillion.cli.entering import enter
from pillion.cli.survey import Findings, survey_one
from pillion.packages import Entry
from pillion.presentation.notation import signature

as_daemon = click.option(
    "--daemon", is_flag=True, help="SOURCE is a daemon, though it looks like something else."
)


@click.command()
@click.argument("source")
@options.python
@as_daemon
def tools(source: str, python: str | None, daemon: bool) -> None:
    """List the tools of SOURCE, an extension or a daemon's name or URL.

    In a pipe, print them as JSON, with their schemas.
    """
    if daemon or is_daemon(source):
        from pillion.cli.inside.describe import describe

        found = Findings(**describe([mounting(source)], start=True))
    else:
        found = survey_one(Entry(source, python), start=True)
    for warning in found.warnings:
        say(f"pillion: {warning}")
    if not sys.stdout.isatty():
        click.echo(json.dumps(found.tools))
        return
    for tool in found.tools:
        notes = [tool["effect"], tool["unavailable"] and f"unavailable: {tool['unavailable']}"]
        heading = tool["name"] + signature(tool["parameters"])
        options.show(heading + "".join(f"  [{note}]" for note in notes if note))
        options.show("    " + tool["description"].partition("\n")[0])
    if not found.tools:
        say(f"{source} has no tools.")


@click.command()
@click.argument("source")
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@options.python
@options.allow
@click.option("--pdb", is_flag=True, help="Open the debugger where the tool raises.")
@as_daemon
def call(
    source: str,
    tool: str,
    arguments: str,
    python: str | None,
    allow: tuple[str, ...],
    pdb: bool,
    daemon: bool,
) -> None:
    """Call a TOOL of SOURCE, an extension or a daemon, through its guards and approvals.

    JSON is an object of arguments, or - to read that from stdin. In a pipe the result is JSON.
    """
    if daemon or is_daemon(source):
        from pillion.cli.inside import call as calling

        sys.exit(calling.main([mounting(source)], tool, arguments, allow, pdb))
    request = {"tool": tool, "allow": allow, "pdb": pdb}
    enter("call", Entry(source, python), request, arguments)
