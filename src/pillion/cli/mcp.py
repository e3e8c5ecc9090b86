"""`pillion mcp`: extensions as an MCP server."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pillion import private
from pillion.cli import agents, options, say
from pillion.cli.inside import leave
from pillion.errors import UsageError
from pillion.home import allowed_tools, home, log_path
from pillion.hosts.environment import Environment
from pillion.hosts.mcp.agents.tools import TITLES, Agent
from pillion.hosts.stdio import print_to, take_stdio
from pillion.packages.planning import Entry, anchored

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime
    from pillion.hosts.mcp.host import McpHost

EXTRA = ["pillion[mcp]"]


@click.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "-e",
    "--extension",
    "sources",
    multiple=True,
    metavar="SOURCE",
    help="A .py file, directory, module, bundled name, package or git+ URL. It repeats.",
)
@options.python
@options.allow
@click.option("--http", is_flag=True, help="Serve streamable HTTP, in place of stdio.")
@options.port
@options.host
@options.allow_hosts
@click.option("--agent", type=click.Choice(list(TITLES)), hidden=True)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def mcp(
    sources: tuple[str, ...],
    python: str | None,
    allow: tuple[str, ...],
    http: bool,
    port: int,
    host: str,
    allow_hosts: tuple[str, ...],
    agent: Agent | None,
    flags: tuple[str, ...],
) -> None:
    """Serve extensions to any MCP client. FLAGS are the extensions' own.

    With --http it prints its base URL once it accepts requests; the endpoint is /mcp. Clients send
    $PILLION_TOKEN, or else the token that it makes in $PILLION_HOME/mcp-token.
    """
    agents.require_extra()
    if not sources and not agent:
        raise UsageError("Name an extension, as in `pillion mcp -e FILE.py`.")
    if not http and (port or host != options.LOOPBACK or allow_hosts):
        raise UsageError("--port, --host and --allow-host go with --http. Add that.")
    gc.disable()  # until the extensions have loaded: importing makes next to no garbage
    if agent:
        _serve_installed(agent)
    entries = [anchored(Entry(source, python), Path.cwd()) for source in sources]
    environment = Environment()
    environment.enter(entries, say, EXTRA)
    reader, writer = take_stdio()

    from pillion.extension.loader import load
    from pillion.hosts.flags import read_flags
    from pillion.hosts.mcp import main
    from pillion.hosts.mcp.host import McpHost

    token = _token() if http else ""
    runtime = _runtime(served := McpHost(shared=http), allow)
    runtime.add([each for target in environment.targets(entries) for each in load(target)])
    served.flags, rest = read_flags(flags, runtime.extensions, "mcp")
    if rest:
        raise UsageError(f"{rest[0]} is not an option. Name each extension with -e.")
    if http:
        from pillion.hosts.mcp.http import Address

        def ready(url: str) -> None:
            os.write(writer.fileno(), f"{url}\n".encode())

        main.serve_http(served, Address(host, port, allow_hosts, token), ready)
    else:
        main.serve_stdio(served, (reader, writer))
    leave(0)


def _runtime(host: McpHost, allow: Sequence[str] = ()) -> Runtime:
    from pillion.extension import faults
    from pillion.extension.runtime import Runtime

    sys.stdout = sys.stderr
    faults.log_to_stderr()
    return Runtime([], host, [*allow, *allowed_tools()])


def _token() -> str:
    from pillion.hosts.daemon.instance import token_in
    from pillion.operations.remote.locating import checked

    # Taken out, so that no program that a tool runs inherits it.
    if given := checked(os.environ.pop("PILLION_TOKEN", None)):
        return given
    path = private.directory(home()) / "mcp-token"
    say(f"Clients need the token in {path}.")
    return token_in(path)


def _serve_installed(agent: Agent) -> None:
    """An extension that does not load must not take the others' guards down with the server."""
    from pillion.hosts.mcp.agents import channel
    from pillion.hosts.mcp.agents.installed import Installed

    installed, environment = Installed.read(agent), Environment()
    record, entries, faults = installed.record, dict[str, Entry](), dict[str, str]()
    for entry in record.installed:
        try:
            entries[entry.source] = anchored(entry, record.folder)
        except UsageError as error:
            faults[entry.source] = str(error)
    if not record.installed:  # uninstalling removes the hooks, so one that asks has lost its guard
        faults[""] = f"Nothing is installed in {record.folder}. Install it again."
    try:
        environment.enter(list(entries.values()), say, EXTRA)
    except UsageError as error:
        entries, faults = {}, dict.fromkeys(entries, str(error)) | faults
    pipes, log = take_stdio(), print_to(log_path())
    with channel.listening(record.folder / "run") as hooks:  # early, so that hooks queue
        from pillion.extension.loader import load
        from pillion.hosts.mcp import main
        from pillion.hosts.mcp.agents.session import AgentHost

        host = AgentHost(agent, installed.hooked, follows=installed.follows)
        runtime = _runtime(host)
        host.log, host.always_allowed = log, set(runtime.allowed)
        for source, entry in entries.items():
            try:
                runtime.add([e for target in environment.targets([entry]) for e in load(target)])
            except UsageError as error:
                faults[source] = str(error)
        host.broken = [(fault, installed.guarded_by(source)) for source, fault in faults.items()]
        main.serve_agent(host, pipes, hooks)
    leave(0)
