"""The table of commands. Each is imported only when it is run."""

from __future__ import annotations

from importlib import import_module

import click

from pillion import __version__

# name: (where it is, what --help says of it)
COMMANDS = {
    "demo": ("demo:demo", "Show the whole product in a few seconds, with no key."),
    "pi": ("", "Run the Pi on PATH with Python extensions."),
    "run": ("", "Run Pillion's own agent: a terminal chat, -p, JSON or RPC."),
    "new": ("new:new", "Write a starter extension and its test."),
    "check": ("check:check", "Load an extension as Pi would, and list what it defines."),
    "tools": ("tools:tools", "List an extension's tools."),
    "call": ("tools:call", "Call a tool, with no model."),
    "install": ("install:install", "Make an extension load in plain `pi` and `pillion run`."),
    "uninstall": ("install:uninstall", "Remove an installed extension."),
    "update": ("install:update", "Upgrade installed extensions, and Pi's copy of the shim."),
    "list": ("install:list_installed", "List installed extensions."),
    "serve": ("serve:serve", "Run an extension as a daemon that conversations share."),
    "mcp": ("mcp:mcp", "Serve extensions to any MCP client."),
    "approve": ("approve:approve", "Answer a daemon's requests for approval."),
    "metrics": ("metrics:metrics", "Show how a daemon's operations have been used."),
    "hub": ("hub:hub", "Run a Hub for rooms, or manage its accounts."),
    "room": ("room:room", "Sign in, join a room, send and tail, as a person or a script."),
    "doctor": ("doctor:doctor", "Say what is installed and what is wrong."),
}


class _Lazy(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module, _, name = COMMANDS.get(cmd_name, ("", ""))[0].partition(":")
        if not module:  # unknown, or run before click is reached
            return None
        command: click.Command = getattr(import_module(f"pillion.cli.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for close in get_close_matches(args[0].lower(), COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, as for a fault
            ctx.exit(130)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def pillion() -> None:
    """Write agent tools, guards and commands once in Python."""
